"""Converts training sequences to tensors."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from emowatch_trainer.corpora.schema import CorpusTurn
from emowatch_trainer.data.examples import Example, TrainingSequence
from emowatch_trainer.labels import EMOWOZ, FLAGS, MAX_RATING, LabelSet, get_allowed_emotions

UNKNOWN = -1.0
"""The value of a target that is not known."""


@dataclass
class TrainingBatch:
    """A batch with a row for each turn, in time-major order: all first turns, then all second turns, etc.

    Within a time step, longer dialogues come first. Replacements form an additional, last time step.
    """

    examples: list[Example]
    ids: Tensor
    mask: Tensor
    user: Tensor
    previous_rows: Tensor
    """The row index of the preceding turn plus one; 0 for a first turn."""
    time_steps: list[slice]
    """The rows of each time step."""

    def to(self, device: torch.device) -> Self:
        """Return this batch with its tensors on `device`."""
        names = ("ids", "mask", "user", "previous_rows")
        return replace(self, **{name: getattr(self, name).to(device) for name in names})


class Targets(NamedTuple):
    """The training targets of each row. Float tensors hold `UNKNOWN` where a row has no target."""

    allowed: Tensor
    """The emotions that the label allows, apart from the rating: all of them, where there is no label."""
    dissatisfaction: Tensor
    """The part of the target that the rating gives to `dissatisfied`; 0 where there is no rating."""
    forecast: Tensor
    flags: Tensor
    """The flag targets, with a column for each of `FLAGS`."""
    slots: Tensor
    teacher_probabilities: Tensor
    teacher_features: Tensor
    """The first teacher's turn vectors, with a row of NaN where there is none."""

    def to(self, device: torch.device) -> "Targets":
        """Return these targets on `device`."""
        return Targets(*(tensor.to(device) for tensor in self))


def group_sequences(
    sequences: Iterable[TrainingSequence], turn_count: int
) -> Iterator[list[TrainingSequence]]:
    """Yield groups of consecutive `sequences` that each have about `turn_count` turns."""
    group: list[TrainingSequence] = []
    group_turn_count = 0
    for sequence in sequences:
        group.append(sequence)
        group_turn_count += len(sequence.examples) + len(sequence.replacements)
        if group_turn_count >= turn_count:
            yield group
            group, group_turn_count = [], 0
    if group:
        yield group


def collate_sequences(sequences: Sequence[TrainingSequence], device: torch.device) -> TrainingBatch:
    """Return `sequences` as one batch on `device`."""
    sequences = sorted(sequences, key=lambda sequence: -len(sequence.examples))
    # An entry is the index of a sequence, the index of a turn in it, and that turn's example.
    entries_by_step: list[list[tuple[int, int, Example]]] = [[] for _ in sequences[0].examples]
    for sequence_index, sequence in enumerate(sequences):
        for turn_index, example in enumerate(sequence.examples):
            entries_by_step[turn_index].append((sequence_index, turn_index, example))
    row_numbers = {entry[:2]: number for number, entry in enumerate(chain.from_iterable(entries_by_step), 1)}
    entries_by_step.append(
        [(index, *entry) for index, sequence in enumerate(sequences) for entry in sequence.replacements]
    )

    examples: list[Example] = []
    previous_rows = []
    time_steps = []
    for entries in filter(None, entries_by_step):
        time_steps.append(slice(len(examples), len(examples) + len(entries)))
        for sequence_index, turn_index, example in entries:
            examples.append(example)
            previous_rows.append(row_numbers.get((sequence_index, turn_index - 1), 0))
    lengths = np.array([len(example.ids) for example in examples])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = [token for example in examples for token in example.ids]
    user = torch.tensor([[float(example.turn.speaker == "user")] for example in examples])
    return TrainingBatch(
        examples,
        torch.from_numpy(ids),
        torch.from_numpy(mask).long(),
        user,
        torch.tensor(previous_rows),
        time_steps,
    ).to(device)


def build_targets(
    examples: Sequence[Example], slots: Sequence[str], device: torch.device, labels: LabelSet = EMOWOZ
) -> Targets:
    """Return the targets of `examples` on `device`, for a model with these `slots` and `labels`."""
    turns = [example.turn for example in examples]
    dissatisfaction = [_get_dissatisfaction(turn) for turn in turns]
    allowed = [_get_target_emotions(turn, labels) for turn in turns]
    unknown_probabilities = torch.full([len(labels.names) + 1 + len(FLAGS)], UNKNOWN)
    forecasts = [example.forecast_target for example in examples]
    probabilities = [example.teacher_probabilities for example in examples]
    features = [example.teacher_features for example in examples]
    feature_width = next((len(vector) for vector in features if vector is not None), 0)
    unknown_features = torch.full([feature_width], torch.nan, dtype=torch.float16)
    return Targets(
        torch.tensor([[name in names for name in labels.names] for names in allowed]),
        torch.tensor(dissatisfaction),
        torch.tensor([[UNKNOWN if target is None else float(target)] for target in forecasts]),
        torch.tensor([_encode_flags(turn) for turn in turns]),
        torch.tensor([_encode_multi_hot(turn.gold_state, slots) for turn in turns]),
        torch.stack([unknown_probabilities if row is None else row for row in probabilities]),
        torch.stack([unknown_features if vector is None else vector for vector in features]),
    ).to(device)


def _has_graded_target(turn: CorpusTurn) -> bool:
    """Return whether the rating of `turn` is its target for `dissatisfied`. Abuse overrides a rating."""
    if turn.speaker != "user" or turn.rating is None or turn.label is None:
        return False
    return turn.label in ("dissatisfied", "not_abusive") or "abusive" not in get_allowed_emotions(turn.label)


def _get_dissatisfaction(turn: CorpusTurn) -> float:
    return (turn.rating or 0) / MAX_RATING if _has_graded_target(turn) else 0.0


def _get_target_emotions(turn: CorpusTurn, labels: LabelSet) -> Collection[str]:
    if turn.speaker != "user" or turn.label is None:
        return labels.names
    allowed = get_allowed_emotions(turn.label, labels)
    return (allowed - {"dissatisfied"} or {"neutral"}) if _has_graded_target(turn) else allowed


def _encode_multi_hot(present_names: Collection[str] | None, names: Sequence[str]) -> list[float]:
    return (
        [UNKNOWN] * len(names) if present_names is None else [float(name in present_names) for name in names]
    )


def _encode_flags(turn: CorpusTurn) -> list[float]:
    # Most corpora do not annotate flags, but system turns and neutral or satisfied turns rarely have one.
    is_calm = turn.speaker == "system" or turn.label in ("neutral", "satisfied")
    return _encode_multi_hot([] if turn.gold_flags is None and is_calm else turn.gold_flags, FLAGS)
