# XLNet: 85 tokens of 512, in spans of 1-5 at odds 1/n that open at a word's start.
unit: word
selection: sweep
rate: 0.166
span_weights: [60, 30, 20, 15, 12]
