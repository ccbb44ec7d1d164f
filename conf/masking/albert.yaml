# ALBERT: n-grams of whole words at odds 1/n, and 40 masks of each row.
unit: word
rate: 0.15
span_weights: [6, 3, 2]
copies: 40
