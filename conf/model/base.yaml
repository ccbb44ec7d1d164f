# @package _global_
model:
  layers: 12
  width: 768
  heads: 12
train:
  learning_rate: ${learning_rate:2.0e-4}
