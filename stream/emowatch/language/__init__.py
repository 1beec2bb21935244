"""Identifies the language of a turn, and whether the model supports it."""
