"""Merges files of annotated turns, holds out conversations, and selects the turns that evaluation may use."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from emowatch.redact import redact
from emowatch_trainer.corpora.conversation_ids import CONVERSATION_TAG, compute_digest, get_conversation_id
from emowatch_trainer.corpora.schema import (
    PICKED_TAG,
    CorpusTurn,
    Dialogue,
    is_annotated,
    is_in_dev_split,
    is_random_sample,
)
from emowatch_trainer.errors import TrainerError

HOLDOUT_FRACTION = 0.3
_MIN_TRAINING_TURNS = 20
_KEY_TURN_COUNT = 6
_KEY_CHARACTERS_PER_TURN = 200

_TurnKey = tuple[str, ...]


class HoldoutSplit(NamedTuple):
    """The dialogues to train on and to measure on. No conversation is in both."""

    train: list[Dialogue]
    held_out: list[Dialogue]


class EvaluationSet(NamedTuple):
    """A corpus in which only the turns that give an unbiased estimate are annotated."""

    dialogues: list[Dialogue]
    excluded_counts: dict[str, int]
    """The number of other turns by reason: `trained on`, `left blank`, or the value of the tag `picked`."""


def is_held_out(conversation_id: str) -> bool:
    """Return whether fine-tuning holds out `conversation_id`.

    The result depends on the id alone, so no round of fine-tuning trains on an earlier round's holdout.
    """
    return is_in_dev_split(conversation_id, HOLDOUT_FRACTION)


def count_annotated_turns(dialogues: Iterable[Dialogue]) -> int:
    """Return the number of turns of `dialogues` that have a label or gold flags."""
    return sum(is_annotated(turn) for dialogue in dialogues for turn in dialogue)


def split_holdout(corpora: Sequence[Sequence[Dialogue]]) -> HoldoutSplit:
    """Return the annotated dialogues of the merged `corpora`, split by conversation id.

    Raises:
        TrainerError: Too few annotated turns remain for training.
    """
    split = HoldoutSplit([], [])
    for dialogue in _merge_corpora(corpora):
        (split.held_out if is_held_out(get_conversation_id(dialogue)) else split.train).append(dialogue)
    if (turn_count := count_annotated_turns(split.train)) < _MIN_TRAINING_TURNS:
        raise TrainerError(
            f"{turn_count} labelled turns are left to train on after {HOLDOUT_FRACTION:.0%} of the "
            f"conversations are held out. The minimum is {_MIN_TRAINING_TURNS}; a few hundred are recommended"
        )
    return split


def _merge_corpora(corpora: Sequence[Sequence[Dialogue]]) -> list[Dialogue]:
    """Return the annotated dialogues of `corpora`, each cut after its last annotation and with a unique id.

    A turn that several corpora annotate is annotated only in the last of them. Its label and its gold flags
    each come from the last corpus that has them. It is a random sample if it is one in any corpus.
    """
    keyed_dialogues = [
        (corpus_index, dialogue, _build_turn_keys(dialogue))
        for corpus_index, corpus in enumerate(corpora)
        for dialogue in corpus
    ]
    last_corpus_index: dict[_TurnKey, int] = {}
    annotations: dict[_TurnKey, dict[str, object]] = {}
    random_keys = set()
    for corpus_index, dialogue, keys in keyed_dialogues:
        for turn_index, key in keys.items():
            last_corpus_index[key] = corpus_index
            annotations[key] = annotations.get(key, {}) | _get_annotations(dialogue[turn_index])
            if is_random_sample(dialogue[turn_index]):
                random_keys.add(key)

    merged: list[Dialogue] = []
    for corpus_index, dialogue, keys in keyed_dialogues:
        retained_keys = {index: key for index, key in keys.items() if last_corpus_index[key] == corpus_index}
        if not retained_keys:
            continue
        id_field = {"conversation_id": f"#{len(merged)}"}
        context_fields: dict[str, object] = {**id_field, "label": None, "gold_flags": None, "tags": {}}
        turns = [turn.model_copy(update=context_fields) for turn in dialogue[: max(retained_keys) + 1]]
        for turn_index, key in retained_keys.items():
            turn = dialogue[turn_index]
            picked = "random" if key in random_keys else turn.tags[PICKED_TAG]
            tags = turn.tags | {PICKED_TAG: picked, CONVERSATION_TAG: get_conversation_id(dialogue)}
            fields = annotations[key] | _get_annotations(turn) | id_field | {"tags": tags}
            turns[turn_index] = turn.model_copy(update=fields)
        merged.append(turns)
    return merged


def _get_annotations(turn: CorpusTurn) -> dict[str, object]:
    fields: dict[str, object] = {"label": turn.label, "rating": turn.rating} if turn.label else {}
    return fields if turn.gold_flags is None else fields | {"gold_flags": turn.gold_flags}


def _build_turn_keys(dialogue: Dialogue) -> dict[int, _TurnKey]:
    """Return, by turn index, a key that identifies each annotated turn of `dialogue` across files.

    The key consists of the conversation id and the normalized text of the turn and its context, because
    these are the only fields that every file format has.
    """
    conversation_id = get_conversation_id(dialogue)
    texts = [re.sub(r"\W", "", redact(turn.text))[:_KEY_CHARACTERS_PER_TURN] for turn in dialogue]
    return {
        index: (conversation_id, *texts[: index + 1][-_KEY_TURN_COUNT:])
        for index, turn in enumerate(dialogue)
        if is_annotated(turn)
    }


def remove_annotations(turn: CorpusTurn) -> CorpusTurn:
    """Return `turn` as context only, so that no metric counts it."""
    tags = {name: value for name, value in turn.tags.items() if name != "uss_rating"}
    return turn.model_copy(update={"label": None, "gold_state": None, "gold_flags": None, "tags": tags})


def build_evaluation_set(
    dialogues: Sequence[Dialogue], trained_digests: Collection[str] = (), include_non_random: bool = False
) -> EvaluationSet:
    """Return `dialogues` without the annotations that would bias an estimate.

    Those are all annotations of the conversations whose digests are in `trained_digests` and, unless
    `include_non_random` is true, those of turns that were not sampled at random.
    """
    excluded_counts: Counter[str] = Counter()

    def filter_turn(turn: CorpusTurn, is_trained_on: bool) -> CorpusTurn:
        if not is_annotated(turn) and turn.tags.get(PICKED_TAG) == "random":
            excluded_counts["left blank"] += 1
        if not is_trained_on and (include_non_random or is_random_sample(turn)):
            return turn
        if is_annotated(turn):
            excluded_counts["trained on" if is_random_sample(turn) else turn.tags[PICKED_TAG]] += 1
        return remove_annotations(turn)

    filtered = []
    for dialogue in dialogues:
        is_trained_on = bool(trained_digests) and (
            compute_digest(get_conversation_id(dialogue)) in trained_digests
        )
        filtered.append([filter_turn(turn, is_trained_on) for turn in dialogue])
    return EvaluationSet(filtered, dict(excluded_counts))
