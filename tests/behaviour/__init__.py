"""Held-out behavioural cases for the model. They are model-labelled, and must never be trained on."""
