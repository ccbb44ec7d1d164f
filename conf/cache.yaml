defaults:
  - cache_defaults
  - common
  - _self_
