"""The interface between the monitor and an inference engine."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from emowatch.model.manifest import Manifest


class InferenceInput(NamedTuple):
    """One turn, as the model receives it."""

    text: str
    """The redacted text. It may be empty or long."""
    speaker: Literal["user", "system"]
    slots: tuple[str, ...]
    """The names of the bot's own filled slots."""
    memory: bytes
    """The memory from the result of the conversation's previous turn; empty for its first turn."""


class InferenceResult(NamedTuple):
    """The model's output for one turn.

    The heads `forecast` and `agent_flags` apply to system turns only, and the others to user turns only.
    """

    heads: dict[str, list[float]]
    """Probabilities, in the order of the manifest's `heads`."""
    memory: bytes
    """The conversation's memory after the turn. It is opaque, and has one size for a model version."""


class InferenceEngine(Protocol):
    """Runs a model on batches of turns."""

    @property
    def manifest(self) -> Manifest:
        """The manifest of the model that `step` will use. May raise `EngineUnavailableError`."""

    @property
    def provider(self) -> str:
        """The ONNX Runtime execution provider that runs the model. It is valid once `manifest` was read."""

    def step(self, inputs: Sequence[InferenceInput]) -> list[InferenceResult]:
        """Return a result for each of `inputs`, in order. Each input belongs to a different conversation.

        A result does not depend on the other inputs. Every result comes from the model that `manifest`
        described before the call, and every input's memory must come from it too. The call has no side
        effect, so it can be repeated, and several threads may make it at once.

        Raises:
            EngineUnavailableError: The engine is unreachable; the same inputs can be retried.
            ModelChangedError: Another model version is being served, which `manifest` now describes.
            Exception: Any other exception means that at least one of `inputs` cannot be scored.
        """
