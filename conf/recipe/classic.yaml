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
  fast_math: false
