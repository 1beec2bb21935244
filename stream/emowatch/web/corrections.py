"""Creates and loads corrections of labels and flags, and exports them as a training corpus."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from emowatch.monitor.state import TranscriptEntry
from emowatch.stores.interfaces import DashboardStore
from emowatch.web import responses
from emowatch.web.annotations import Correction, compute_turn_key
from emowatch.web.conversation_view import build_excerpt, get_model_flags

MAX_CONTEXT_TURNS = 50

_PAGE_SIZE = 100


def build_correction(
    entries: Sequence[TranscriptEntry],
    index: int,
    label: str | None,
    flags: list[str] | None,
    reviewer_name: str,
    time: datetime,
) -> Correction:
    """Return a correction by `reviewer_name` that sets `label` and `flags` on `entries[index]` at `time`.

    Its context stops at the conversation's first turn, so it excludes an earlier one with the same id.
    """
    start = index
    while start > max(index - MAX_CONTEXT_TURNS, 0) and not entries[start].first:
        start -= 1
    turn, context = entries[index], list(entries[start:index])
    return Correction(label=label, flags=flags, name=reviewer_name, time=time, turn=turn, context=context)


def load_corrections(store: DashboardStore) -> Iterator[tuple[str, list[Correction]]]:
    """Yield the id and the corrections of each corrected conversation in `store`."""
    conversation_ids = store.list_corrected_conversations()
    for start in range(0, len(conversation_ids), _PAGE_SIZE):
        snapshots = store.load_snapshots(conversation_ids[start : start + _PAGE_SIZE], 0)
        for conversation_id, snapshot in snapshots.items():
            yield conversation_id, [Correction.from_json(body) for body in snapshot.corrections.values()]


def build_row(conversation_id: str, correction: Correction) -> responses.CorrectionRow:
    """Return the API response for `correction`, which belongs to `conversation_id`."""
    turn = correction.turn
    return responses.CorrectionRow(
        id=compute_turn_key(turn),
        conversation_id=conversation_id,
        turn_id=turn.turn_id,
        quote=build_excerpt(turn, correction),
        emotion=turn.emotion,
        label=correction.label,
        predicted_flags=get_model_flags(turn),
        flags=correction.flags,
        name=correction.name,
        time=correction.time,
    )


def format_corpus(conversations: Iterable[tuple[str, list[Correction]]]) -> Iterator[str]:
    """Yield the corrections of `conversations` and their context as JSON Lines, in the corpus format.

    Only corrected turns have a label or `gold_flags`, because the model's predictions are not ground truth.
    """
    for conversation_id, corrections in conversations:
        corrections_by_key = {compute_turn_key(correction.turn): correction for correction in corrections}
        for number, dialogue in enumerate(_merge_into_dialogues(corrections), start=1):
            for key, entry in dialogue.items():
                turn: dict[str, object] = {
                    "conversation_id": conversation_id if number == 1 else f"{conversation_id}#{number}",
                    "speaker": entry.speaker,
                    "text": entry.text,
                    "turn_id": entry.turn_id,
                    "timestamp": entry.timestamp.isoformat(),
                    "state": dict.fromkeys(entry.slots, True),  # The model uses only the slot names.
                }
                if correction := corrections_by_key.get(key):
                    if correction.label is not None:
                        turn["label"] = correction.label
                    if correction.flags is not None:
                        turn["gold_flags"] = correction.flags
                    # The `picked` tag indicates to the trainer that the turn was not sampled at random.
                    turn["tags"] = {"picked": "corrected", "conversation": conversation_id}
                yield json.dumps(turn) + "\n"


def _merge_into_dialogues(corrections: list[Correction]) -> list[dict[str, TranscriptEntry]]:
    """Merge `corrections` whose contexts overlap, so that no turn can be in both the train and test split."""
    dialogues: list[dict[str, TranscriptEntry]] = []
    for correction in sorted(corrections, key=lambda correction: correction.turn.position):
        turns = {compute_turn_key(entry): entry for entry in (*correction.context, correction.turn)}
        if overlapping := next((dialogue for dialogue in dialogues if dialogue.keys() & turns.keys()), None):
            overlapping.update(turns)
        else:
            dialogues.append(turns)
    return dialogues
