defaults:
  - declared_defaults
  - common
  - _self_
