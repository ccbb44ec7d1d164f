defaults:
  - train_schema
  - schedule
  - masking: ngram
  - objective: mlm
  - model: tiny
  - recipe: transfer
  - common
  - _self_

hydra:
  help:
    header: "pretrain train [+experiment=NAME] [data.train=PATH] ...: train, evaluate and export."
