# MASS: one fragment of half the text.
selection: fragment
rate: 0.5
