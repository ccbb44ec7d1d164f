defaults:
  - train_schema
  - schedule
  - masking: ngram
  - objective: mlm
  - model: tiny
  - common
  - _self_

hydra:
  help:
    header: "pretrain train [+experiment=NAME] [data.train=PATH] ...: train, evaluate and export."
