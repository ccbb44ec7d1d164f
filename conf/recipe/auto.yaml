# The default. It is transfer for a new model. For a trained one, it is adapt or embedding.
defaults:
  - transfer
