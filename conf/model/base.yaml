# @package _global_
model:
  layers: 12
  width: 768
  heads: 12
default_learning_rate: 2.0e-4
