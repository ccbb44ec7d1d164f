"""Scoring a masked language model, and trying it on a text."""
