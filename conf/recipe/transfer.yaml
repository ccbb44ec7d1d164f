# @package _global_
# For an encoder that will be fine-tuned. docs/results.md says what each part adds.
recipe:
  name: transfer
model:
  initialisation: lsa
objective:
  auxiliary:
    bag_of_words: 1.0
train:
  optimiser: muon
  sampled_softmax: 1024
  fast_math: true
