# How Hydra behaves for every command: it has no folder or log of its own.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/.multirun
    subdir: .
