"""Fine-tuning an encoder on a labelled task."""
