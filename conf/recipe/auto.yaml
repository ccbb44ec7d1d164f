# The default. It is transfer for a new model. For a trained one, training/continuing.py chooses.
defaults:
  - transfer
