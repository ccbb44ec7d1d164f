# ERNIE: a Bernoulli draw for each phrase, and for each word outside one.
unit: phrase
selection: walk
rate: 0.15
