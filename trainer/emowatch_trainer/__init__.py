"""Makes the models that emowatch serves."""
