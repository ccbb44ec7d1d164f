# The length of a run, which train, inspect and compare must agree on.
train:
  steps: 1200
  batch_size: 16
  warmup_share: 0.1
  decay_share: 0.6
