"""The events that the monitor emits. No event contains a turn's text."""

from datetime import datetime
from hashlib import blake2b
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from emowatch.domain.turns import Role

SCHEMA_VERSION = 1

Trend = Literal["rising", "steady", "falling"]
Severity = Literal["info", "warning", "critical"]
ResolutionReason = Literal["recovered", "handover", "ended", "rule_removed"]


def compute_event_id(*parts: str) -> str:
    """Return a deterministic id for `parts`, so that consumers can deduplicate a republished event."""
    return blake2b("".join(f"{len(part)}:{part}" for part in parts).encode(), digest_size=16).hexdigest()


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    type: str
    conversation_id: str
    timestamp: datetime
    """The timestamp, in UTC, of the turn that caused the event."""
    tags: dict[str, str]
    schema_version: int = SCHEMA_VERSION
    language: str | None = None
    """The ISO 639-1 code of the turn's language, or null if it is not identified. An event that the
    conversation's end causes has the user's latest language."""

    def to_json(self) -> bytes:
        """Return the event in its published form: one line of UTF-8 JSON."""
        return self.__pydantic_serializer__.to_json(self)


class EmotionEvent(_Event):
    """The scores of a user turn. A field that the model did not predict is null."""

    type: Literal["emotion"] = "emotion"
    turn_id: str
    emotion: str | None
    confidence: float | None
    probabilities: dict[str, float]
    valence: str | None
    elicitor: str | None
    """The cause of the emotion."""
    conduct: str | None
    state: dict[str, JsonValue]
    """The bot's own filled slots."""
    tracked_slots: list[str] | None
    """The slots that the model predicts to be filled, if the `track_slots` setting is enabled."""
    mood: float
    """A moving average from -1 to 1, in which recent turns have the most weight."""
    trend: Trend
    flags: list[str]
    model: str
    last_reply_role: Role | None = None
    """The role of the latest system turn before this one, or null if it has none."""


class SatisfactionEvent(_Event):
    """The forecast and the flags of a system turn, emitted before the user replies."""

    type: Literal["satisfaction"] = "satisfaction"
    turn_id: str
    risk: float | None
    """The probability that the user's next turn is negative. It is null for an unsupported language."""
    flags: list[str]
    model: str
    role: Role | None = None
    """Whether a bot or a human agent wrote the turn, or null if that is unknown."""


class AlertEvent(_Event):
    """A rule started firing or was resolved."""

    type: Literal["alert"] = "alert"
    rule: str
    description: str
    """The rule's description, from the rules file."""
    severity: Severity
    status: Literal["firing", "resolved"]
    episode: str
    """The `id` of the firing event. It links a `resolved` event to its `firing` event."""
    turn_ids: list[str]
    """The ids of the matching turns, oldest first."""
    reason: ResolutionReason | None = None
    """The reason for the resolution."""
    role: Role | None = None
    """The role of the latest system turn when the alert fired, or null if it has none."""


class SummaryEvent(_Event):
    """The totals of a conversation that has ended."""

    type: Literal["summary"] = "summary"
    reason: Literal["end", "silence"]
    started: datetime
    turns: int
    user_turns: int
    emotions: dict[str, int]
    """The number of user turns with each emotion."""
    mood: float
    alerts: dict[str, int]
    """The number of times that each rule fired."""


Event = EmotionEvent | SatisfactionEvent | AlertEvent | SummaryEvent

_EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(
    Annotated[Event, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


def parse_event(body: bytes | str) -> Event:
    """Return the event whose `to_json` gave `body`. Raises `ValidationError` if it is invalid."""
    return _EVENT_ADAPTER.validate_json(body)
