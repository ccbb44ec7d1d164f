# ERNIE: a Bernoulli draw for each entity, and for each word outside one.
unit: entity
selection: walk
rate: 0.15
