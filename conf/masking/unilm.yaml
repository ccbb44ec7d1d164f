# UniLM: mostly single tokens, and otherwise two or three.
rate: 0.15
span_weights: [0.8, 0.1, 0.1]
