"""The model as Triton runs it: the in-process engine behind the Python backend.

Only Triton can import this module. The model.py of every model directory imports `TritonPythonModel`.
"""

import json
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

import triton_python_backend_utils as backend

from emowatch.errors import ModelChangedError
from emowatch.model import triton_codec
from emowatch.model.engine import InferenceInput
from emowatch.model.onnx_engine import OnnxEngine
from emowatch.model.onnx_sessions import CPU, GPU

Request = Any
Response = Any

_DEVICES = {"auto": None, "cpu": CPU, "gpu": GPU}


class TritonPythonModel:
    """The interface that Triton's Python backend calls."""

    def initialize(self, args: dict[str, str]) -> None:
        """Load and warm up the model version in `args`.

        Raises:
            ValueError: The `device` parameter is not `auto`, `cpu` or `gpu`.
            ModelError: The model cannot be loaded, or cannot run on that device.
        """
        config = json.loads(args["model_config"])
        parameters = {name: value["string_value"] for name, value in config["parameters"].items()}
        if (device := parameters.get("device", "auto")) not in _DEVICES:
            raise ValueError(f"the parameter device is {device!r}; expected one of {', '.join(_DEVICES)}")
        model_directory = Path(args["model_repository"], args["model_version"])
        self.engine = OnnxEngine(model_directory, int(parameters["threads"]), _DEVICES[device])
        # Triton's own warm-up cannot name the model's version, and would only fetch the manifest.
        self.engine.warm_up(config["max_batch_size"])
        backend.Logger.log_info(f"{self.engine.manifest.id} is warm, on {self.engine.provider}")

    def execute(self, requests: list[Request]) -> list[Response]:
        """Return a response for each of `requests`. An invalid request does not fail the others."""
        try:
            return self._build_responses(requests)
        except Exception as error:
            if len(requests) > 1:
                return [self.execute([request])[0] for request in requests]
            is_model_change = isinstance(error, ModelChangedError)
            prefix = (
                triton_codec.MODEL_CHANGED_PREFIX if is_model_change else triton_codec.INVALID_INPUT_PREFIX
            )
            message = f"{prefix}{type(error).__name__}: {error}"
            return [backend.InferenceResponse(error=backend.TritonError(message))]

    def _build_responses(self, requests: list[Request]) -> list[Response]:
        inputs = [self._decode_request(request) for request in requests]
        outputs = self.engine.compute_outputs(list(chain.from_iterable(inputs)))
        responses = [
            triton_codec.encode_outputs(outputs, slice(start, stop))
            if stop > start
            else triton_codec.encode_model_info(self.engine.manifest, self.engine.provider)
            for start, stop in pairwise(accumulate(map(len, inputs), initial=0))
        ]
        return [
            backend.InferenceResponse([backend.Tensor(name, array) for name, array in tensors.items()])
            for tensors in responses
        ]

    def _decode_request(self, request: Request) -> list[InferenceInput]:
        """Return the inputs of `request`. A model info request names no model, and has none."""
        expected_model_id = json.loads(request.parameters()).get(triton_codec.MODEL_PARAMETER)
        if expected_model_id is None:
            return []
        if expected_model_id != self.engine.manifest.id:
            raise ModelChangedError(
                f"the request is for {expected_model_id}; the model is {self.engine.manifest.id}"
            )
        return triton_codec.decode_inputs({tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
