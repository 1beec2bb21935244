"""The engine that runs the model in a Triton server, over gRPC."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import tritonclient.grpc as triton

from emowatch.errors import EngineUnavailableError, ModelChangedError, ModelError
from emowatch.model import triton_codec
from emowatch.model.engine import InferenceInput, InferenceResult
from emowatch.model.manifest import Manifest
from emowatch.settings import Settings

MODEL_NAME = "emowatch"
MAX_CONCURRENT_REQUESTS = 4
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # Otherwise a new channel inherits the old one's connection, and its backoff of up to two minutes.
    ("grpc.use_local_subchannel_pool", 1),
]


def write_entry_point(model_directory: Path) -> None:
    """Write the model.py that Triton requires in every version into `model_directory`."""
    (model_directory / "model.py").write_text(
        '"""Lets Triton serve this directory as a version of the `emowatch` model."""\n\n'
        "from emowatch.model.triton_backend import TritonPythonModel  # noqa: F401\n"
    )


class TritonTls(NamedTuple):
    """PEM files. Without `ca`, the public authorities are trusted; `cert` and `key` identify the client."""

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None


class _Connection(NamedTuple):
    client: triton.InferenceServerClient
    max_batch_size: int


class TritonEngine:
    """An `InferenceEngine` that needs no copy of the model. It connects on first use and after an outage."""

    def __init__(self, address: str, tls: TritonTls | None = None, timeout: float = 30.0) -> None:
        """Use the gRPC service at `address`, with a `timeout` in seconds for each request."""
        self.provider = "unknown"  # Unchanged if the server's config.pbtxt has no provider output.
        self._address = address
        self._tls = tls
        self._timeout = timeout
        self._connection: _Connection | None = None
        self._manifest: Manifest | None = None
        self._pool = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, thread_name_prefix="triton")

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the engine that `settings` describe. Raises `ValueError` if they name no server."""
        if not settings.triton:
            raise ValueError("set EMOWATCH_TRITON to the host:port of Triton's gRPC service")
        tls_files = TritonTls(settings.triton_ca, settings.triton_cert, settings.triton_key)
        return cls(
            settings.triton,
            tls_files if settings.triton_tls or any(tls_files) else None,
            settings.triton_timeout,
        )

    @property
    def manifest(self) -> Manifest:
        """See `InferenceEngine.manifest`."""
        if self._manifest is None:
            self._manifest = self._fetch_manifest()
        return self._manifest

    def step(self, inputs: Sequence[InferenceInput]) -> list[InferenceResult]:
        """See `InferenceEngine.step`."""
        manifest = self.manifest
        try:
            with self._use_connection() as (client, batch_size):
                batches = [inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size)]
                score_batch = partial(self._score_batch, client, manifest)
                responses = (self._pool.map if len(batches) > 1 else map)(score_batch, batches)
                return [result for response in responses for result in response]
        except ModelChangedError:
            self._manifest = self._fetch_manifest()
            raise

    def _fetch_manifest(self) -> Manifest:
        with self._use_connection() as (client, _):
            text = self._fetch_model_info(client, triton_codec.MANIFEST_OUTPUT)
        try:
            return Manifest.from_json(text)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"Triton at {self._address} has a model that this release can't use: {error}"
            ) from error

    def _fetch_model_info(self, client: triton.InferenceServerClient, output_name: str) -> str:
        placeholder = [InferenceInput("", "user", (), b"")]  # Triton accepts no request without a row
        return str(self._send_request(client, placeholder, [output_name], {})[output_name][0, 0].decode())

    def _score_batch(
        self, client: triton.InferenceServerClient, manifest: Manifest, inputs: Sequence[InferenceInput]
    ) -> list[InferenceResult]:
        parameters = {triton_codec.MODEL_PARAMETER: manifest.id}
        tensors = self._send_request(client, inputs, triton_codec.RESULT_OUTPUTS, parameters)
        return triton_codec.decode_outputs(tensors).to_results(manifest)

    def _send_request(
        self,
        client: triton.InferenceServerClient,
        inputs: Sequence[InferenceInput],
        output_names: Sequence[str],
        parameters: dict[str, str],
    ) -> triton_codec.Tensors:
        tensors = [
            triton.InferInput(name, array.shape, "BYTES").set_data_from_numpy(array)
            for name, array in triton_codec.encode_inputs(inputs).items()
        ]
        response = client.infer(
            MODEL_NAME,
            tensors,
            outputs=[triton.InferRequestedOutput(name) for name in output_names],
            parameters=parameters,
            client_timeout=self._timeout,
        )
        return {name: response.as_numpy(name) for name in output_names}

    @contextmanager
    def _use_connection(self) -> Iterator[_Connection]:
        """Yield a connection and translate Triton's errors. An input error has `INVALID_INPUT_PREFIX`."""
        try:
            connection = self._connection = self._connection or self._open_connection()
            yield connection
        except (triton.InferenceServerException, OSError) as error:
            if triton_codec.MODEL_CHANGED_PREFIX in str(error):
                raise ModelChangedError(str(error)) from error
            if triton_codec.INVALID_INPUT_PREFIX in str(error):
                raise ValueError(str(error)) from error
            self._connection = None
            raise EngineUnavailableError(f"Triton at {self._address}: {error}") from error

    def _open_connection(self) -> _Connection:
        ca, cert, key = self._tls or TritonTls()
        client = triton.InferenceServerClient(
            self._address,
            ssl=self._tls is not None,
            root_certificates=ca,
            certificate_chain=cert,
            private_key=key,
            channel_args=CHANNEL_OPTIONS,
        )
        config = client.get_model_config(MODEL_NAME, client_timeout=self._timeout).config
        if any(output.name == triton_codec.PROVIDER_OUTPUT for output in config.output):
            self.provider = self._fetch_model_info(client, triton_codec.PROVIDER_OUTPUT)
        return _Connection(client, max(config.max_batch_size, 1))
