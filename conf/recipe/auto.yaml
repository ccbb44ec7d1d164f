# The default. It is transfer for a new BERT, and classic for any other model.
defaults:
  - transfer
