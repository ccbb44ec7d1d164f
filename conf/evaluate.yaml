defaults:
  - evaluate_schema
  - common
  - _self_

hydra:
  help:
    template: |
      pretrain evaluate model.from_pretrained=DIR [data.validation=FILE]: score it under fixed masks.

      $CONFIG
