"""How masked documents are laid out in the rows that the model reads."""
