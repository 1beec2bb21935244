"""The corpus format: JSON Lines of the product's turns, each with its gold annotations."""

import gzip
import zlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from emowatch.domain.turns import Turn
from emowatch_trainer.errors import TrainerError, format_validation_error
from emowatch_trainer.labels import (
    AGENT_FLAGS,
    LABEL_SETS,
    MAX_RATING,
    Flag,
    LabelSet,
    LabelSetName,
    get_allowed_emotions,
)

PICKED_TAG = "picked"
"""How a turn was sampled: `random` (the default), `uncertain`, or the dashboard's `corrected`."""


class CorpusTurn(Turn):
    """A turn with its gold annotations. An annotation that is None is unknown."""

    label_set: LabelSetName = "emowoz"
    label: str | None = None
    """None is unknown, not neutral."""
    rating: Annotated[int, Field(ge=0, le=MAX_RATING)] | None = None
    """How likely the user is to be dissatisfied. The remaining probability belongs to `label`."""
    gold_state: dict[str, Any] | None = None
    gold_flags: list[Flag] | None = None
    """All the flags that the turn has: an empty list states that it has none."""

    @field_validator("label")
    @classmethod
    def _validate_label(cls, label: str | None, info: ValidationInfo) -> str | None:
        if label is not None and "label_set" in info.data:
            get_allowed_emotions(label, LABEL_SETS[info.data["label_set"]])
        return label

    @property
    def labels(self) -> LabelSet:
        """The label set that `label_set` names."""
        return LABEL_SETS[self.label_set]


Dialogue = list[CorpusTurn]


def is_annotated(turn: CorpusTurn) -> bool:
    """Return whether `turn` has a label or gold flags. Any other turn is only context."""
    return turn.label is not None or turn.gold_flags is not None


def is_random_sample(turn: CorpusTurn) -> bool:
    """Return whether `turn` was sampled independently of any model's prediction."""
    return turn.tags.get(PICKED_TAG, "random") == "random"


def can_have_flag(turn: CorpusTurn, flag: str) -> bool:
    """Return whether `flag` is defined for the speaker of `turn`."""
    return (flag in AGENT_FLAGS) == (turn.speaker == "system")


def list_gold_flags(dialogues: Iterable[Dialogue]) -> list[str]:
    """Return the flags that at least one turn of `dialogues` has, sorted."""
    return sorted({flag for dialogue in dialogues for turn in dialogue for flag in turn.gold_flags or ()})


def restrict_gold_flags(dialogues: Iterable[Dialogue], flags: Collection[str]) -> list[Dialogue]:
    """Return `dialogues` without the gold flags that are not in `flags`.

    A turn whose speaker can have none of `flags` gets unknown flags, so they no longer annotate it.
    """

    def restrict_turn(turn: CorpusTurn) -> CorpusTurn:
        if turn.gold_flags is None:
            return turn
        is_applicable = any(can_have_flag(turn, flag) for flag in flags)
        gold_flags = [flag for flag in turn.gold_flags if flag in flags] if is_applicable else None
        return turn.model_copy(update={"gold_flags": gold_flags})

    return [[restrict_turn(turn) for turn in dialogue] for dialogue in dialogues]


def get_label_set(
    dialogues: Iterable[Iterable[CorpusTurn]], model_emotions: Collection[str] | None = None
) -> LabelSet:
    """Return the label set of the labelled turns of `dialogues`.

    Raises:
        TrainerError: The turns mix label sets, or `model_emotions` are not the emotions of their label set.
    """
    label_sets = {turn.labels for dialogue in dialogues for turn in dialogue if turn.label}
    if len(label_sets) > 1:
        names = sorted(label_set.name for label_set in label_sets)
        raise TrainerError(f"the turns mix the label sets {', '.join(names)}")
    candidates = list(label_sets or LABEL_SETS.values())
    for label_set in candidates:
        if model_emotions is None or set(label_set.names) == set(model_emotions):
            return label_set
    raise TrainerError(
        f"the turns have label_set {candidates[0].name}, "
        f"but the model's emotions are {', '.join(model_emotions or ())}"
    )


def read_corpus(path: Path) -> list[Dialogue]:
    """Return the dialogues in the corpus file `path`, which may be gzipped.

    Raises:
        TrainerError: The file is unreadable or empty, or has an invalid line.
    """
    dialogues: dict[str, Dialogue] = {}
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                try:
                    turn = CorpusTurn.model_validate_json(line)
                except ValidationError as error:
                    raise TrainerError(
                        f"{path}, line {line_number}: {format_validation_error(error)}"
                    ) from error
                dialogues.setdefault(turn.conversation_id, []).append(turn)
    except (OSError, EOFError, UnicodeError) as error:
        raise TrainerError(f"can't read {path}: {error}") from error
    if not dialogues:
        raise TrainerError(f"{path} contains no turns")
    return list(dialogues.values())


def write_corpus(path: Path, dialogues: Iterable[Dialogue]) -> None:
    """Write `dialogues` to `path` atomically, gzipped if its suffix is `.gz`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{path.name}.partial")
    with (gzip.open if path.suffix == ".gz" else open)(partial_path, "wt", encoding="utf-8") as file:
        for dialogue in dialogues:
            file.writelines(turn.model_dump_json(exclude_defaults=True) + "\n" for turn in dialogue)
    partial_path.replace(path)


def has_representative_labels(dialogues: Sequence[Dialogue]) -> bool:
    """Return whether the labels of `dialogues` are an unbiased sample of single emotions.

    They are not if some labels only exclude emotions, or if no turn is labelled neutral: the turns with an
    exact label were then selected by their emotion.
    """
    labels = {turn.label for dialogue in dialogues for turn in dialogue if turn.label}
    return "neutral" in labels and labels <= set(get_label_set(dialogues).names)


def get_upset_probability(turn: CorpusTurn) -> float | None:
    """Return the probability that `turn` is dissatisfied or abusive, or None if it has no rating."""
    if turn.rating is None:
        return None
    return 1.0 if turn.label == "abusive" else turn.rating / MAX_RATING


def get_forecast_targets(dialogue: Dialogue, use_labels: bool = True) -> list[float | None]:
    """Return, for each system turn of `dialogue`, the probability that the next user turn is unhappy.

    It comes from that turn's rating, else from its label if `use_labels`, else from a USS rating under 3.
    The list has None for user turns and for unknown targets.
    """
    targets: list[float | None] = []
    next_target = None
    for turn in reversed(dialogue):
        if turn.speaker == "user":
            next_target = _get_unhappy_probability(turn, use_labels)
        targets.append(next_target if turn.speaker == "system" else None)
    return targets[::-1]


def _get_unhappy_probability(turn: CorpusTurn, use_labels: bool) -> float | None:
    # Turns that were sampled for being uncertain or misclassified would overstate the risk.
    if turn.label and is_random_sample(turn):
        if turn.rating is not None:
            return get_upset_probability(turn)
        if use_labels and turn.label in turn.labels.names:
            return turn.label in turn.labels.unhappy
    return float(turn.tags["uss_rating"]) < 3 if "uss_rating" in turn.tags else None


def is_in_dev_split(key: str, fraction: float) -> bool:
    """Return whether `key` hashes into a dev split of size `fraction`, independently of the other keys."""
    return zlib.crc32(key.encode()) % 1000 < fraction * 1000
