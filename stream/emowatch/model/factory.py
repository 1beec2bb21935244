"""Creates the inference engine that the settings select."""

from emowatch.model.engine import InferenceEngine
from emowatch.model.manifest import get_default_model_directory
from emowatch.settings import Settings


def open_engine(settings: Settings) -> InferenceEngine:
    """Return a Triton engine if `settings` name a server, else an in-process one. It does not connect."""
    if settings.triton:
        from emowatch.model.triton_engine import TritonEngine

        return TritonEngine.from_settings(settings)

    from emowatch.model.onnx_engine import OnnxEngine

    return OnnxEngine(settings.model or get_default_model_directory(), settings.threads)
