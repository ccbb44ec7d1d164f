defaults:
  - compare_schema
  - masking: ngram
  - objective: mlm
  - model: tiny
  - recipe: transfer
  - schedule
  - common
  - _self_

finetune:
  epochs: null
  batch_size: null
  repeats: null
  few_labels: 200
  probe: true

hydra:
  help:
    header: "pretrain compare experiments=[NAME,NAME] [seeds=[0,1,2]] ...: which is best for this text?"
