defaults:
  - fill_defaults
  - common
  - _self_
