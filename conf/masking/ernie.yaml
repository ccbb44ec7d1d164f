# ERNIE: phrases, entities and the remaining words together.
unit: phrase+entity
selection: walk
rate: 0.15
