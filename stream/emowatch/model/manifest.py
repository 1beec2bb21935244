"""A model directory's manifest: the model metadata that serving needs.

Triton imports this module, so it needs the standard library only.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from emowatch.errors import ModelError

FORMAT = 1
MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
LANGUAGE_BIAS_KEY = "languages"
FLAG_HEADS = ("flags", "agent_flags")
"""The heads that hold the flags of user turns and of system turns."""

Valence = Literal["negative", "neutral", "positive"]


def get_default_model_directory() -> Path:
    """Return the shipped model's directory: in the installed package, or in a checkout's `model_repo/`."""
    package = Path(__file__).parents[1]
    root = package if (package / "model_repo").is_dir() else package.parents[1]
    return root / "model_repo" / "emowatch" / "1"


@dataclass(frozen=True)
class EmotionLabel:
    """An emotion that the model can predict."""

    name: str
    valence: Valence
    mood: float
    """What this emotion adds to a conversation's mood, from -1 to 1."""
    severity: int
    """When the chunks of a long message disagree, the message gets the most severe emotion."""


@dataclass(frozen=True)
class DataSource:
    """A corpus or pretrained model that was used to train the model."""

    name: str
    credit: str
    licence: str


@dataclass(frozen=True)
class Manifest:
    """A model's inputs, outputs and provenance.

    `heads` names the graph's outputs, in order, each with the names of its probabilities. Only `emotion`
    is required. `emotion`, `valence`, `elicitor` and `conduct` each sum to 1. In `forecast` (`risk`),
    `flags` (such as `wants_human`), `agent_flags` and `slots`, each probability is independent.
    """

    name: str
    version: str
    """A digest of the graph and the tokenizer. Memory is valid only for the version that wrote it."""
    architecture: str
    labels: list[EmotionLabel]
    heads: dict[str, list[str]]
    languages: list[str]
    """ISO 639-1 codes of the supported languages."""
    max_tokens: int
    """The maximum token count of one input. A longer message is split into chunks."""
    licence: str
    data: list[DataSource] = field(default_factory=list)
    calibration: dict[str, Any] = field(default_factory=dict)
    """The scale and bias of each head, which the graph already applies, and `LANGUAGE_BIAS_KEY`."""
    format: int = FORMAT

    @property
    def language_bias(self) -> dict[str, dict[str, float]]:
        """For each language, what the monitor adds to the logit of each emotion. The graph does not."""
        return dict(self.calibration.get(LANGUAGE_BIAS_KEY, {}))

    @property
    def id(self) -> str:
        """The model's name in events."""
        return f"{self.name}-{self.version}"

    @property
    def risk_emotions(self) -> frozenset[str]:
        """The emotions that `risk` forecasts: those with a mood below -0.1, which excludes an apology."""
        return frozenset(label.name for label in self.labels if label.mood < -0.1)

    @property
    def strongly_negative_emotions(self) -> frozenset[str]:
        """The emotions with a mood below half of the lowest mood.

        Milder ones, such as fear and sadness, are reactions to events and not to the preceding reply.
        """
        threshold = min(label.mood for label in self.labels) / 2
        return frozenset(label.name for label in self.labels if label.mood < threshold)

    def get_flags(self, speaker: Literal["user", "system"]) -> list[str]:
        """Return the flags that the model can set on a turn of `speaker`."""
        return self.heads.get("flags" if speaker == "user" else "agent_flags", [])

    def to_json(self) -> str:
        """Return the contents of manifest.json."""
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Return the manifest in `text`. Raises `ValueError`, `KeyError` or `TypeError` if it is invalid."""
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise ValueError(f"it has format {fields['format']}, and this release reads up to {FORMAT}")
        fields["labels"] = [EmotionLabel(**label) for label in fields["labels"]]
        fields["data"] = [DataSource(**source) for source in fields["data"]]
        return cls(**fields)

    @classmethod
    def load(cls, model_directory: Path) -> Self:
        """Return the manifest in `model_directory`. Raises `ModelError` if it is missing or invalid."""
        try:
            return cls.from_json((model_directory / MANIFEST_FILE).read_bytes())
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"{model_directory} is not a usable model directory: {MANIFEST_FILE}: {error}"
            ) from error
