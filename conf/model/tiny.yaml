# @package _global_
model:
  layers: 2
  width: 128
  heads: 2
default_learning_rate: 3.0e-3
