defaults:
  - finetune_schema
  - common
  - _self_

hydra:
  help:
    template: |
      pretrain finetune model.from_pretrained=DIR task.train=FILE task.validation=FILE: a classifier.

      $CONFIG
