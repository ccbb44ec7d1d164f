# Whole-word masking: words are selected whole, and each of their tokens is corrupted on its own.
unit: word
rate: 0.15
