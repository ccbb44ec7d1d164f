defaults:
  - generate_defaults
  - common
  - _self_
