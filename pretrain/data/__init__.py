"""From the token cache to batches."""
