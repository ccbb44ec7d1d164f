defaults:
  - generate_schema
  - common
  - _self_

hydra:
  help:
    template: |
      pretrain generate model.from_pretrained=DIR 'text=It was late.': continue with a unilm model.

      $CONFIG
