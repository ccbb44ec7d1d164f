"""Training several strategies alike, and gathering their scores."""
