"""Converts corpus turns to training examples: token ids with the targets of each head."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from emowatch.model.tokenization import TokenChunker
from emowatch.redact import redact
from emowatch_trainer.corpora.schema import (
    CorpusTurn,
    Dialogue,
    get_forecast_targets,
    has_representative_labels,
)


@dataclass(slots=True)
class Example:
    """A corpus turn with its token ids, and the targets that the turn does not contain."""

    turn: CorpusTurn
    ids: list[int]
    forecast_target: float | None = None
    """For a system turn, the probability that the next user turn is unhappy, if it is known."""
    teacher_probabilities: Tensor | None = None
    """The teachers' probabilities: of each emotion, then of the forecast, then of each of `FLAGS`."""
    teacher_features: Tensor | None = None
    """The first teacher's vector for this turn."""


@dataclass(slots=True)
class TrainingSequence:
    """A dialogue, and turns from other corpora that each replace the turn at an index.

    A replacement is scored with the memory of the turns before that index, and does not affect later turns.
    It thus has a real context, and that context is not encoded a second time.
    """

    examples: list[Example]
    replacements: list[tuple[int, Example]]


def tokenize_text(text: str, chunker: TokenChunker) -> list[int]:
    """Return the token ids of `text`, redacted and tokenized by `chunker` as in serving.

    The rare text that needs several chunks is truncated to the first.
    """
    return chunker.split_texts([redact(text)])[0][0]


def tokenize_corpus(corpus: Sequence[Dialogue], chunker: TokenChunker) -> list[list[Example]]:
    """Return the examples of each dialogue of `corpus`, tokenized by `chunker`."""
    # If a corpus labels only abuse, its labels would make every forecast target positive.
    use_labels = has_representative_labels(corpus)
    return [
        [
            Example(turn, tokenize_text(turn.text, chunker), forecast_target)
            for turn, forecast_target in zip(
                dialogue, get_forecast_targets(dialogue, use_labels), strict=True
            )
        ]
        for dialogue in corpus
    ]
