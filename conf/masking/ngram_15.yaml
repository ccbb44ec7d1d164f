# The ngram recipe, with the start probability that masks a true 15% at each document length.
selection: walk
rate: 0.15
span_weights: [0.7, 0.2, 0.1]
gap: 1
short_text_rules: true
