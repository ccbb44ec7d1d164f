"""The training loop, and what surrounds it: devices, evaluation, checkpoints and tracking."""
