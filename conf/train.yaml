defaults:
  - train_schema
  - _self_
  - masking: ngram
  - objective: mlm
  - model: tiny
  - common

train:
  steps: 1200
  batch_size: 16
  warmup_share: 0.1
  decay_share: 0.6

hydra:
  help:
    header: "pretrain train [+experiment=NAME] [data.train=PATH] ...: train, evaluate and export."
