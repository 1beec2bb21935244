"""The monitor's stored records: a conversation's state, and the entries of its transcript.

Both are stored as JSON, in which a field's key is its alias if it has one. A later release may add a field
with a default. Any other change needs a higher `FORMAT_VERSION`, and code here that reads the old format.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, TypeAdapter, ValidationError

from emowatch.domain.mood import Mood
from emowatch.domain.turns import Role, Speaker
from emowatch.errors import StoreError
from emowatch.monitor.call_history import LlmCallHistory
from emowatch.rules.evaluation import RuleState

FORMAT_VERSION = 1

_get_type_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(slots=True, kw_only=True)
class StoredRecord:
    """The base class of the versioned JSON records in the store."""

    format: int = FORMAT_VERSION

    def to_json(self) -> bytes:
        """Return the record as JSON, without the fields that are None."""
        return _get_type_adapter(type(self)).serializer.to_json(self, by_alias=True, exclude_none=True)

    @classmethod
    def from_json(cls, body: bytes) -> Self:
        """Return the parsed `body`. Raises `StoreError` if it is corrupt or has another format version."""
        try:
            record: Self = _get_type_adapter(cls).validator.validate_json(body)
        except ValidationError:
            stored_version = json.loads(body)["format"]
            if stored_version == FORMAT_VERSION:
                raise StoreError(f"a stored {cls.__name__} of format {stored_version} is corrupt") from None
        else:
            stored_version = record.format
        if stored_version != FORMAT_VERSION:
            raise StoreError(
                f"the store holds format {stored_version}, and this release reads {FORMAT_VERSION}:"
                " upgrade emowatch"
            )
        return record


@dataclass(slots=True, kw_only=True)
class ConversationState(StoredRecord):
    """The state that the next turn needs, apart from the model's memory. Its size is bounded."""

    position: int = 0
    """The number of turns under this conversation id. This and the next three fields survive an ending."""
    deduplication_key_count: Annotated[int, Field(alias="marks")] = 0
    """The number of records other than turns whose deduplication keys have been stored."""
    call_history: Annotated[LlmCallHistory, Field(alias="history")] = field(default_factory=LlmCallHistory)
    arrival_time: Annotated[float, Field(alias="arrived")] = 0.0
    """The Unix time at which the latest record reached the monitor."""
    turn_count: Annotated[int, Field(alias="turns")] = 0
    """The number of turns since the conversation last started. It is open if this is not 0."""
    user_turn_count: Annotated[int, Field(alias="user_turns")] = 0
    button_count: Annotated[int, Field(alias="buttons")] = 0
    """Button turns are included in `turn_count`, but not in `user_turn_count`."""
    start_time: Annotated[datetime | None, Field(alias="started")] = None
    latest_time: Annotated[datetime | None, Field(alias="latest")] = None
    latest_producer_time: Annotated[datetime | None, Field(alias="latest_stamped")] = None
    """The latest timestamp that the producer supplied. Only such timestamps can show that a turn is late."""
    last_event_id: Annotated[str, Field(alias="last_event")] = ""
    """The id of the last turn's event."""
    model_version: Annotated[str, Field(alias="model")] = ""
    """The version of the model that wrote the memory."""
    language: str | None = None
    """The language of the latest user turn that has one. Short and uncertain turns take it."""
    is_language_unsupported: Annotated[bool, Field(alias="unreadable")] = False
    """Whether the user's last turn was in a language that the model does not support."""
    last_reply_role: Role | None = None
    """The role of the latest system turn."""
    tags: dict[str, str] = field(default_factory=dict)
    final_tags: dict[str, str] = field(default_factory=dict)
    """The tags with which the conversation ended. They are kept until its next turn."""
    slots: Annotated[dict[str, JsonValue], Field(alias="state")] = field(default_factory=dict)
    slots_changed: Annotated[bool, Field(alias="new_state")] = False
    """Whether `slots` has changed since the last turn."""
    mood: Mood = field(default_factory=Mood)
    emotion_counts: Annotated[dict[str, int], Field(alias="emotions")] = field(default_factory=dict)
    alert_counts: Annotated[dict[str, int], Field(alias="alerts")] = field(default_factory=dict)
    rule_states: Annotated[dict[str, RuleState], Field(alias="watches")] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class TranscriptEntry(StoredRecord):
    """A redacted turn in the transcript, with its scores."""

    position: int
    turn_id: str
    speaker: Speaker
    text: str
    timestamp: datetime
    slots: tuple[str, ...]
    flags: list[str]
    mood: float
    emotion: str | None = None
    confidence: float | None = None
    elicitor: str | None = None
    risk: float | None = None
    role: Role | None = None
    language: str | None = None
    first: bool = False
    """Whether the turn starts the conversation, or restarts it after an ending."""
    state: dict[str, JsonValue] | None = None
    """All the bot's slots, if they have changed since the previous turn."""
