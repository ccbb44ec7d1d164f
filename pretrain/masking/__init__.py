"""Which tokens become targets, and what the model is shown in their place. NumPy only."""
