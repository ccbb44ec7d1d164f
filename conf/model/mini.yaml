# @package _global_
model:
  layers: 4
  width: 256
  heads: 4
default_learning_rate: 1.0e-3
