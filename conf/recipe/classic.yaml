# @package _global_
# The objective's own losses under AdamW.
recipe:
  name: classic
model:
  initialisation: local
objective:
  auxiliary: {}
  shared_tokens: 0
train:
  optimiser: adamw
  sampled_softmax: 0
  fast_math: false
