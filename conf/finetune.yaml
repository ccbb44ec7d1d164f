defaults:
  - finetune_defaults
  - common
  - _self_
