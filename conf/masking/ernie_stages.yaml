# ERNIE in stages: a third of the steps each on tokens, phrases and entities.
unit: [token, phrase, entity]
selection: walk
rate: 0.15
