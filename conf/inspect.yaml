defaults:
  - inspect_schema
  - masking: ngram
  - objective: mlm
  - model: tiny
  - recipe: transfer
  - schedule
  - common
  - _self_

hydra:
  help:
    header: "pretrain inspect [text=...] [masking=NAME,NAME] [format=html] ...: see the masks."
