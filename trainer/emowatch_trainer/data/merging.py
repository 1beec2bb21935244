"""Joins consecutive messages of one speaker into one turn, as many chat platforms export them."""

from collections.abc import Sequence

from emowatch_trainer.corpora.schema import CorpusTurn, get_upset_probability
from emowatch_trainer.data.examples import Example


def merge_consecutive_turns(examples: Sequence[Example], max_tokens: int) -> list[Example]:
    """Return `examples` with consecutive turns of one speaker joined, up to `max_tokens` tokens a turn.

    A joined turn has the label and rating of its most upset message and the flags of all its messages. It
    has no teacher outputs. User turns are joined only if both are rated.
    """
    merged = [examples[0]]
    for example in examples[1:]:
        previous = merged[-1]
        turns = previous.turn, example.turn
        ids = previous.ids[:-1] + example.ids[1:]
        are_system_turns = all(turn.speaker == "system" for turn in turns)
        if len(ids) <= max_tokens and (are_system_turns or all(turn.rating is not None for turn in turns)):
            flags = sorted({flag for turn in turns for flag in turn.gold_flags or ()})
            turn = max(turns, key=_get_label_priority).model_copy(update={"gold_flags": flags})
            merged[-1] = Example(turn, ids, example.forecast_target)
        else:
            merged.append(example)
    return merged


def _get_label_priority(turn: CorpusTurn) -> tuple[float, bool]:
    return get_upset_probability(turn) or 0, turn.label != "neutral"
