# @package _global_
# For a large trained encoder that is continued, and will then be fine-tuned.
recipe:
  name: adapt
objective:
  auxiliary:
    bag_of_words: 1.0
train:
  optimiser: adamw
  head_learning_rate: 1.0e-3
  sampled_softmax: 0
  fast_math: false
