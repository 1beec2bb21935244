"""Samples turns of an export for labelling: some uniformly, and some by the model's uncertainty."""

import heapq
from collections.abc import Collection, Iterable, Iterator
from random import Random
from typing import NamedTuple

from emowatch import EmotionEvent, Monitor
from emowatch.monitor.results import BatchResult
from emowatch_trainer.corpora.conversation_ids import compute_digest, sanitize_conversation_id
from emowatch_trainer.corpora.splits import is_held_out
from emowatch_trainer.corpora.spreadsheet import CONTEXT_TURNS, SheetRow, SheetTurn

# Without this limit, one difficult conversation could supply most of the uncertain turns.
_MAX_UNCERTAIN_PER_CONVERSATION = 3
# Deduplication and the limit above discard candidates, so this many are kept for each requested turn.
_OVERSAMPLING_FACTOR = 20


class _Candidate(NamedTuple):
    conversation_id: str
    turn_id: str


class _BoundedHeap:
    """Keeps the `capacity` candidates with the lowest ranks, and iterates over them in ascending rank."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._heap: list[tuple[float, _Candidate]] = []

    def push(self, rank: float, candidate: _Candidate) -> None:
        push_entry = heapq.heappush if len(self._heap) < self._capacity else heapq.heappushpop
        push_entry(self._heap, (-rank, candidate))

    def __iter__(self) -> Iterator[_Candidate]:
        return (candidate for _, candidate in sorted(self._heap, reverse=True))


def sample_turns(
    results: Iterable[BatchResult],
    monitor: Monitor,
    random_count: int,
    uncertain_count: int,
    seed: int = 0,
    previous_rows: Collection[SheetRow] = (),
) -> list[SheetRow]:
    """Return shuffled rows for up to `random_count` random and `uncertain_count` uncertain user turns.

    `results` come from `monitor`, whose store supplies the context. The candidates use constant memory.
    Random turns are sampled uniformly, by a hash with `seed`. Uncertain turns have the smallest margin
    between their two most probable emotions. They are useful only for training, so none comes from a
    held-out conversation. Turns of `previous_rows` are not repeated, except an uncertain one as a random one.
    """
    by_hash = _BoundedHeap(random_count + len(previous_rows))
    by_margin = _BoundedHeap(
        _OVERSAMPLING_FACTOR * uncertain_count + random_count + len(previous_rows) if uncertain_count else 0
    )
    for event in _iter_emotion_events(results):
        candidate = _Candidate(event.conversation_id, event.turn_id)
        by_hash.push(int(compute_digest(repr((seed, *candidate))), 16), candidate)
        if event.probabilities and not is_held_out(sanitize_conversation_id(event.conversation_id)):
            top_probability, second_probability = heapq.nlargest(2, event.probabilities.values())
            by_margin.push(top_probability - second_probability, candidate)

    # Excluding the uncertain turns of earlier sheets would bias the random sample towards easy turns.
    used_keys = {_get_row_key(row) for row in previous_rows if row.picked == "random"}
    random_rows = _build_rows(by_hash, "random", monitor)
    rows = [row for row in random_rows if _get_row_key(row) not in used_keys][:random_count]
    used_keys = {_get_row_key(row) for row in (*previous_rows, *rows)}
    uncertain_rows = _build_rows(by_margin, "uncertain", monitor)
    rows += _select_diverse_rows(
        (row for row in uncertain_rows if _get_row_key(row) not in used_keys), uncertain_count
    )
    # After shuffling, the random turns in any prefix of the sheet are also a uniform sample.
    Random(seed).shuffle(rows)
    return rows


def _iter_emotion_events(results: Iterable[BatchResult]) -> Iterator[EmotionEvent]:
    return (event for result in results for event in result.events if isinstance(event, EmotionEvent))


def _get_row_key(row: SheetRow) -> tuple[str, int]:
    return row.conversation_id, row.turn_number


def _build_rows(candidates: Iterable[_Candidate], picked: str, monitor: Monitor) -> Iterator[SheetRow]:
    for conversation_id, turn_id in candidates:
        entries = sorted(monitor.transcript(conversation_id), key=lambda entry: entry.position)
        turns: list[SheetTurn] = []
        turn_number = 0
        for entry in entries:
            if entry.first:
                turns = []
            if "button" in entry.flags:  # Button payloads are not model inputs.
                continue
            turn_number += 1
            turns.append(SheetTurn(entry.speaker, entry.text))
            if (entry.speaker, entry.turn_id) == ("user", turn_id):
                sanitized_id = sanitize_conversation_id(conversation_id)
                yield SheetRow(sanitized_id, turn_number, turns[-CONTEXT_TURNS - 1 :], picked)
                break


def _select_diverse_rows(rows: Iterable[SheetRow], count: int) -> list[SheetRow]:
    """Return the first `count` of `rows` that have distinct texts and are within the conversation limit."""
    rows_by_text: dict[str, SheetRow] = {}
    for row in rows:
        if len(rows_by_text) == count:
            break
        selected_count = sum(
            row.conversation_id == other_row.conversation_id for other_row in rows_by_text.values()
        )
        if selected_count < _MAX_UNCERTAIN_PER_CONVERSATION:
            rows_by_text.setdefault(row.turns[-1].text.casefold(), row)
    return list(rows_by_text.values())
