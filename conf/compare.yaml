defaults:
  - declared_defaults
  - masking: ngram
  - objective: mlm
  - model: tiny
  - recipe: auto
  - common
  - _self_
