defaults:
  - predict_schema
  - common
  - _self_

hydra:
  help:
    template: |
      pretrain predict model.from_pretrained=DIR input=FILE output=FILE: a prediction for each record.

      $CONFIG
