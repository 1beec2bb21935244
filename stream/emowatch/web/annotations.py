"""The stored records that reviewers create. The format rules of `emowatch.monitor.state` apply to them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from emowatch.domain.events import compute_event_id
from emowatch.monitor.state import StoredRecord, TranscriptEntry

ReviewStatus = Literal["new", "acknowledged", "closed", "false"]


@dataclass(slots=True, kw_only=True)
class Review(StoredRecord):
    """A change of an alert's status by the reviewer `name`. The latest review determines the status."""

    alert_id: str
    status: ReviewStatus
    name: str
    note: str
    time: datetime


@dataclass(slots=True, kw_only=True)
class Correction(StoredRecord):
    """The label and the flags that the reviewer `name` assigned to a turn. None means not reviewed."""

    label: str | None = None
    flags: list[str] | None = None
    """All the model flags that the turn has. An empty list states that it has none."""
    name: str
    time: datetime
    turn: TranscriptEntry
    context: list[TranscriptEntry]
    """The preceding turns. They are copied because the transcript expires."""


def compute_turn_key(entry: TranscriptEntry) -> str:
    """Return the key under which a correction of `entry` is stored.

    The position alone is not unique: it restarts when a conversation expires, and corrections do not expire.
    """
    return compute_event_id(str(entry.position), entry.turn_id, entry.timestamp.isoformat())
