"""Turning the token cache into batches."""
