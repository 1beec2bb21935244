"""Converts a training run to a model directory, and a model directory back to a run."""
