"""The trainer, and the pretraining job around it."""
