"""Labelled tasks: their files, labels, token ids and scores."""
