"""Converts inference inputs and outputs to the tensors that model_repo/emowatch/config.pbtxt declares.

The client and Triton both import this module, so it needs numpy only.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emowatch.model.engine import InferenceInput
from emowatch.model.manifest import Manifest
from emowatch.model.outputs import BatchOutputs

Tensors = Mapping[str, NDArray[Any]]

MODEL_PARAMETER = "model"
"""The request parameter that holds the id of the client's manifest."""
RESULT_OUTPUTS = ("heads", "next_memory")
MANIFEST_OUTPUT = "manifest"
PROVIDER_OUTPUT = "provider"

# Triton reports its own failures with the same status as the model's, so the model's messages have prefixes.
MODEL_CHANGED_PREFIX = "[model changed] "
INVALID_INPUT_PREFIX = "[unreadable] "


def encode_inputs(inputs: Sequence[InferenceInput]) -> Tensors:
    """Return the request tensors for `inputs`."""
    turns = (json.dumps([turn.text, turn.speaker, turn.slots]).encode() for turn in inputs)
    return {"turn": _build_column(turns), "memory": _build_column(turn.memory for turn in inputs)}


def decode_inputs(tensors: Tensors) -> list[InferenceInput]:
    """Return the inputs in the request `tensors`."""
    turns = json.loads(b"[" + b",".join(tensors["turn"][:, 0]) + b"]")
    return [
        InferenceInput(text, speaker, tuple(slots), memory)
        for (text, speaker, slots), memory in zip(turns, tensors["memory"][:, 0], strict=True)
    ]


def encode_outputs(outputs: BatchOutputs, rows: slice) -> Tensors:
    """Return the response tensors for these `rows` of `outputs`."""
    probabilities = outputs.probabilities[rows].astype(np.float64)
    return {"heads": probabilities, "next_memory": outputs.memories[rows, None]}


def decode_outputs(tensors: Tensors) -> BatchOutputs:
    """Return the outputs in the response `tensors`."""
    return BatchOutputs(tensors["heads"], tensors["next_memory"][:, 0])


def encode_model_info(manifest: Manifest, provider: str) -> Tensors:
    """Return the response tensors that describe a model with this `manifest`, running on `provider`."""
    texts = {MANIFEST_OUTPUT: manifest.to_json(), PROVIDER_OUTPUT: provider}
    return {name: _build_column([text.encode()]) for name, text in texts.items()}


def _build_column(values: Iterable[bytes]) -> NDArray[np.object_]:
    # Objects, because numpy's own bytes type drops trailing zeros.
    return np.array(list(values), dtype=np.object_).reshape(-1, 1)
