# @package _global_
model:
  layers: 4
  width: 256
  heads: 4
train:
  learning_rate: ${learning_rate:1.0e-3}
