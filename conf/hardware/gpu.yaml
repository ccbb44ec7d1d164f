# @package _global_
# For one data-centre GPU. With less memory, the step is split into micro-batches by itself.
train:
  batch_size: 512
  steps: 20000
  compile: true
  log_every: 50
  eval_every: 1000
  save_every: 2000
