defaults:
  - fill_schema
  - common
  - _self_

hydra:
  help:
    template: |
      pretrain fill model.from_pretrained=DIR 'text=one of [MASK] words': predict each mask.

      $CONFIG
