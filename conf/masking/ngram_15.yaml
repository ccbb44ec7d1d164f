# The ngram recipe, with the start probability that masks a true 15% at each document length.
defaults:
  - ngram

start_probability: null
rate: 0.15
