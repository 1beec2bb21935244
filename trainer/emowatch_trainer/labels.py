"""The label sets, their aspects, and the distances between emotions (Feng et al. 2023)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from emowatch.model.manifest import Valence

ASPECTS = {
    "valence": ["negative", "neutral", "positive"],
    "elicitor": ["operator", "user", "event"],
    "conduct": ["polite", "impolite"],
}
Flag = Literal["wants_human", "self_harm", "safety_incident", "legal_threat", "cancellation", "agent_abuse"]
FLAGS: list[str] = list(get_args(Flag))
AGENT_FLAGS = frozenset({"agent_abuse"})
"""The flags of system turns. All other flags belong to user turns."""
MAX_RATING = 9
"""A dissatisfaction rating divided by this is the target probability of `dissatisfied`."""
LabelSetName = Literal["emowoz", "meld", "emorynlp"]


class Emotion(NamedTuple):
    """An emotion class, with its aspects and the `mood` and `severity` that the manifest records."""

    name: str
    valence: Valence
    elicitor: str | None
    conduct: str
    mood: float
    severity: int


@dataclass(frozen=True, eq=False)
class LabelSet:
    """The emotion classes of a corpus or a model. Neutral has index 0."""

    name: LabelSetName
    emotions: tuple[Emotion, ...]
    neutral_in_averages: bool = True
    """Whether published average scores on this corpus include the neutral class."""

    @cached_property
    def names(self) -> list[str]:
        """The names of the emotions, in the order of the class indices."""
        return [emotion.name for emotion in self.emotions]

    @cached_property
    def unhappy(self) -> frozenset[str]:
        """The emotions that the forecast predicts: those with a negative mood.

        `apologetic` is excluded, because the user's own mistake elicits it (§6.1.4).
        """
        return frozenset(emotion.name for emotion in self.emotions if emotion.mood < 0)

    @cached_property
    def aspects(self) -> dict[str, list[str]]:
        """The aspects in which this set's emotions differ, each with its possible values."""
        return {
            aspect: values
            for aspect, values in ASPECTS.items()
            if len({getattr(emotion, aspect) for emotion in self.emotions}) > 1
        }


# The emotions are in the order of EmoWOZ's label ids.
EMOWOZ = LabelSet(
    "emowoz",
    (
        Emotion("neutral", "neutral", None, "polite", 0.0, 0),
        Emotion("fearful", "negative", "event", "polite", -0.5, 2),
        Emotion("dissatisfied", "negative", "operator", "polite", -0.75, 3),
        Emotion("apologetic", "negative", "user", "polite", 0.0, 1),
        Emotion("abusive", "negative", "operator", "impolite", -1.0, 4),
        Emotion("excited", "positive", "event", "polite", 0.75, 1),
        Emotion("satisfied", "positive", "operator", "polite", 1.0, 1),
    ),
    neutral_in_averages=False,
)
# MELD and EmoryNLP annotate neither the elicitor nor the conduct.
_MELD = LabelSet(
    "meld",
    (
        Emotion("neutral", "neutral", None, "polite", 0.0, 0),
        Emotion("surprise", "neutral", None, "polite", 0.0, 1),
        Emotion("fear", "negative", None, "polite", -0.5, 2),
        Emotion("sadness", "negative", None, "polite", -0.5, 2),
        Emotion("joy", "positive", None, "polite", 1.0, 1),
        Emotion("disgust", "negative", None, "polite", -0.75, 3),
        Emotion("anger", "negative", None, "polite", -1.0, 4),
    ),
)
_EMORYNLP = LabelSet(
    "emorynlp",
    (
        Emotion("neutral", "neutral", None, "polite", 0.0, 0),
        Emotion("joyful", "positive", None, "polite", 1.0, 1),
        Emotion("peaceful", "positive", None, "polite", 0.5, 1),
        Emotion("powerful", "positive", None, "polite", 0.5, 1),
        Emotion("scared", "negative", None, "polite", -0.5, 2),
        Emotion("sad", "negative", None, "polite", -0.5, 2),
        Emotion("mad", "negative", None, "polite", -1.0, 4),
    ),
)
LABEL_SETS = {labels.name: labels for labels in (EMOWOZ, _MELD, _EMORYNLP)}
EMOWOZ_NAMES = EMOWOZ.names


def group_flags_by_head(flags: Sequence[str]) -> dict[str, list[str]]:
    """Return `flags` under the name of the head that predicts each. A head with no flag is omitted."""
    heads = {
        "flags": [flag for flag in flags if flag not in AGENT_FLAGS],
        "agent_flags": [flag for flag in flags if flag in AGENT_FLAGS],
    }
    return {head: names for head, names in heads.items() if names}


@cache
def get_allowed_emotions(label: str, labels: LabelSet = EMOWOZ) -> frozenset[str]:
    """Return the emotions of `labels` that are consistent with `label`.

    `label` is one emotion (`abusive`), a negation (`not_abusive`) or a union (`neutral|excited`).

    Raises:
        ValueError: `label` names an emotion that is not in `labels`.
    """
    emotions = frozenset(label.removeprefix("not_").split("|"))
    if unknown := emotions - set(labels.names):
        raise ValueError(f"unknown emotion {min(unknown)!r}: use one of {', '.join(labels.names)}")
    return frozenset(labels.names) - emotions if label.startswith("not_") else emotions


@cache
def compute_emotion_distances(labels: LabelSet = EMOWOZ) -> NDArray[np.float64]:
    """Return the matrix of pairwise distances between the emotions of `labels` (Equation 7)."""

    def compute_distance(first: Emotion, second: Emotion) -> float:
        valence = abs(ASPECTS["valence"].index(first.valence) - ASPECTS["valence"].index(second.valence))
        elicitor = (first.elicitor != second.elicitor) * (1.0 if first.elicitor and second.elicitor else 0.5)
        return math.log1p(valence + elicitor + (first.conduct != second.conduct))

    return np.array(
        [[compute_distance(first, second) for second in labels.emotions] for first in labels.emotions]
    )
