"""The folder in which a job keeps its settings, checkpoints and results."""
