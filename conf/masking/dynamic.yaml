# RoBERTa: new masks every epoch, with a count that is right on average.
rate: 0.15
rounding: stochastic
