"""Labelled tasks: reading them, fine-tuning an encoder on them, and predicting."""
