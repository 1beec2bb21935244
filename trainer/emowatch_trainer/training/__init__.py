"""The training loop, its losses and its optional stages."""
