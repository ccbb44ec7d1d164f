"""Turning records into tokens, splits and statistics."""
