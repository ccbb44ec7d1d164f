# @package _global_
model:
  layers: 4
  width: 512
  heads: 8
default_learning_rate: 5.0e-4
