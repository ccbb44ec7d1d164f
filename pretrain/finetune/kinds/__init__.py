"""The task kinds."""
