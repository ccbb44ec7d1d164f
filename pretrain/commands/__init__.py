"""One module for each command, with a `run` that takes the resolved job and returns a summary."""
