"""Opens ONNX Runtime sessions, on the CPU or on a GPU."""

import logging
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from emowatch.errors import ModelError

# Read when onnxruntime is imported. Without it, the library sends telemetry to its vendor.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime import InferenceSession

log = logging.getLogger(__name__)


class DeviceConfig(NamedTuple):
    """Where a graph runs, and how rows are batched for it."""

    provider: str
    half: bool
    """Whether the device runs the graph's float16 form."""
    width_step: int
    """A row is padded to a multiple of this many tokens, and shares a run with rows of that width."""
    tokens_per_run: int


# On a CPU the cost is per token, and rises once a run exceeds the cache. On a GPU it is mostly per run.
CPU = DeviceConfig("CPUExecutionProvider", half=False, width_step=4, tokens_per_run=512)
GPU = DeviceConfig("CUDAExecutionProvider", half=True, width_step=32, tokens_per_run=131_072)


def open_session(graph: Path | bytes, device: DeviceConfig = CPU) -> InferenceSession:
    """Return a single-threaded session that runs `graph`, a file or its contents, on `device`.

    Raises:
        ModelError: The provider of `device` is not installed or cannot start.
    """
    if device.provider not in (installed_providers := onnxruntime.get_available_providers()):
        raise ModelError(
            f"this ONNX Runtime has {', '.join(installed_providers)} and not {device.provider}:"
            " install onnxruntime-gpu"
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # One arena would give a thread the buffers that another core's cache holds. malloc has one per thread.
    options.enable_cpu_mem_arena = False
    if device.provider != CPU.provider:
        # The wheels of CUDA and cuDNN are not on the dynamic linker's path. The loader prints its failures,
        # and standard output may be carrying events.
        with redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()
    if device.half:
        graph = _convert_to_float16(graph.read_bytes() if isinstance(graph, Path) else graph)
    # On a CPU, that fused operator is several times slower than its two parts.
    disabled_optimizers = ["SkipLayerNormFusion"] if device.provider == CPU.provider else []
    session = InferenceSession(
        graph, options, providers=[device.provider], disabled_optimizers=disabled_optimizers
    )
    session.disable_fallback()
    if device.provider not in session.get_providers():
        raise ModelError(f"{device.provider} could not start; ONNX Runtime has logged the cause")
    return session


def open_fastest_session(graph: Path) -> tuple[InferenceSession, DeviceConfig]:
    """Return a session for `graph` and its device: a GPU if ONNX Runtime can use one, else the CPU."""
    if GPU.provider in onnxruntime.get_available_providers():
        try:
            return open_session(graph, GPU), GPU
        except ModelError as error:
            log.warning("The model runs on the CPU, because %s", error)
    return open_session(graph), CPU


def _convert_to_float16(graph: bytes) -> bytes:
    try:
        import onnx
    except ImportError as error:
        raise ModelError(f"a GPU needs the onnx package: {error}") from error

    from emowatch.model import precision

    return bytes(precision.to_float16(onnx.load_from_string(graph)).SerializeToString())
