"""Reads the weights of an exported graph as a PyTorch state dict."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from emowatch.model import precision

PARAMETER_PREFIX = "model."
"""The prefix that export adds to a parameter's name to form the name of its initializer."""


def load_float_weights(graph_path: Path) -> dict[str, Tensor]:
    """Return a float32 state dict from the int8 or float graph at `graph_path`.

    Parameters that the graph does not use are absent.
    """
    weights = precision.get_weights(precision.to_float32(onnx.load(graph_path)))
    return {
        name.removeprefix(PARAMETER_PREFIX): torch.from_numpy(array.copy())
        for name, array in weights.items()
        if name.startswith(PARAMETER_PREFIX) and array.dtype.kind == "f"
    }
