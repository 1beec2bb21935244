"""Lets Triton serve this directory as a version of the `emowatch` model."""

from emowatch.model.triton_backend import TritonPythonModel  # noqa: F401
