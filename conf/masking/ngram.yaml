# The ngram recipe. 0.15 is the chance of opening a span, so about 17.4% of the tokens are masked.
selection: walk
start_probability: 0.15
span_weights: [0.7, 0.2, 0.1]
gap: 1
short_text_rules: true
