# @package _global_
# For eight, with 512 rows on each:
# accelerate launch --config_file conf/accelerate/gpu_8.yaml -m pretrain train +hardware=gpu_8
defaults:
  - gpu
  - _self_

train:
  batch_size: 4096
