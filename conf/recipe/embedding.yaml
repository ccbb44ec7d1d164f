# @package _global_
# For a sentence-embedding model that is continued, and must stay one.
recipe:
  name: embedding
objective:
  auxiliary:
    anchor: 30.0
  shared_tokens: 0
train:
  optimiser: adamw
  head_learning_rate: 2.0e-3
  sampled_softmax: 0
  fast_math: false
