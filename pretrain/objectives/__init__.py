"""Pretraining objectives. Each owns its rows, heads, losses and metrics in one file."""
