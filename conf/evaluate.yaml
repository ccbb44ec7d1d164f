defaults:
  - evaluate_defaults
  - common
  - _self_
