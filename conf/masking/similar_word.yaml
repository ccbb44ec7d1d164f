# MacBERT: 15% of the words, in n-grams, replaced by similar words and never by [MASK].
unit: word
rate: 0.15
rate_of: units
span_weights: [0.4, 0.3, 0.2, 0.1]
corruption_per: unit
mask_share: 0
similar_share: 0.8
random_from: words
