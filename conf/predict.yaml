defaults:
  - predict_defaults
  - common
  - _self_
