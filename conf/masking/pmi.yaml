# PMI masking: the corpus's collocations and the remaining words, each corrupted as one.
unit: collocation
rate: 0.15
corruption_per: unit
