# An empty base. Composing the typed presets on it shows which settings they hold.
defaults:
  - masking: null
  - objective: null
  - model: null
  - recipe: null
  - _self_
