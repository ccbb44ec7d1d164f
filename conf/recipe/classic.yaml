# @package _global_
# The objective's own losses under AdamW.
recipe:
  name: classic
model:
  initialisation: local
objective:
  auxiliary: {}
train:
  optimiser: adamw
  fast_math: false
