"""What surrounds any job: processes, signals, its folder and W&B."""
