"""The records that ingestion passes to the monitor. With Kafka, they are the internal topic's records.

A field's JSON key is its alias if it has one.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from hashlib import blake2b
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # Before Python 3.12, pydantic rejects `typing.TypedDict`.

from emowatch.domain.turns import Role, Speaker
from emowatch.errors import InvalidRecordError


class RecordOrigin(TypedDict, total=False):
    """The location of a turn in its input. Each transport sets only the keys that apply to it."""

    topic: str
    partition: int
    offset: int
    timestamp: float
    """The Unix time of the Kafka record or of the HTTP request."""
    line: int
    """The line number in a file."""
    label: str
    """The turn's reference label, in a backtest."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, populate_by_name=True)

    format: Literal[1] = 1
    conversation_id: str

    def to_json(self) -> bytes:
        """Return the record as it is written to the internal topic."""
        return self.__pydantic_serializer__.to_json(self, by_alias=True)


class _ReceivedRecord(_Record):
    received_time: Annotated[float, Field(alias="received")]
    """The Unix time at which the record was first ingested."""


class AcceptedTurn(_ReceivedRecord):
    """A turn that has been validated, redacted and given a timestamp."""

    kind: Literal["turn"] = "turn"
    speaker: Speaker
    role: Role | None = None
    text: str
    turn_id: str | None
    """None if the input is never redelivered, as with a file. The monitor then numbers the turn."""
    timestamp: datetime
    has_producer_timestamp: Annotated[bool, Field(alias="stamped")]
    """Whether `timestamp` comes from the producer. Otherwise it is the time of receipt."""
    tags: dict[str, str]
    state: dict[str, JsonValue] | None
    end: bool
    flags: tuple[str, ...] = ()
    """The flags that the input sets: `wants_human`, and `button` for a turn that is shown but not scored."""
    origin: RecordOrigin = Field(default_factory=RecordOrigin)
    """The turn's location in its input, for reporting a rejection. The monitor does not read it."""


class LlmCall(_ReceivedRecord):
    """A call to a language model. It repeats the history, so only the monitor can identify its new turns."""

    kind: Literal["call"] = "call"
    id: str | None
    history_fingerprints: Annotated[list[str], Field(alias="earlier")]
    """The fingerprints of the last messages before `turns`."""
    turns: list[AcceptedTurn]
    """The messages that may be new. There is at least one."""
    ends_with_reply: Annotated[bool, Field(alias="replied")]
    """Whether the last of `turns` is the model's reply, which is always new."""


class SlotChange(_ReceivedRecord):
    """A change to the bot's slots, which appears in events from the next turn on."""

    kind: Literal["slots"] = "slots"
    id: str | None
    slots: dict[str, JsonValue]
    """The new values. None unsets a slot."""
    reset: bool
    """Whether all other slots are unset."""


class EndRecord(_ReceivedRecord):
    """The producer's signal that a conversation has ended. It clears the slots even if there was no turn."""

    kind: Literal["ending"] = "ending"
    id: str | None
    timestamp: datetime | None
    """The producer's timestamp. A late record does not end a conversation that started after this time."""


class IdleTimeoutRecord(_Record):
    """Ends a conversation, unless it has ended or received a turn since the timeout was detected."""

    kind: Literal["silence"] = "silence"
    position: int
    """The number of turns under the conversation id when the timeout was detected."""


Record = AcceptedTurn | LlmCall | SlotChange | EndRecord | IdleTimeoutRecord

_RECORD_ADAPTER: TypeAdapter[Record] = TypeAdapter(
    Annotated[Record, Field(discriminator="kind")], config=ConfigDict(defer_build=True)
)


def flatten_llm_calls(records: Iterable[Record]) -> Iterator[Record]:
    """Yield `records`, with each LLM call replaced by its `turns`."""
    for record in records:
        yield from record.turns if record.kind == "call" else [record]


def iter_speakers(records: Iterable[Record]) -> Iterator[Speaker]:
    """Yield the speaker of each turn in `records`, including the turns of LLM calls."""
    return (record.speaker for record in flatten_llm_calls(records) if record.kind == "turn")


def parse_record(body: bytes) -> Record:
    """Return the record whose `to_json` gave `body`. Raises `InvalidRecordError` if it is invalid."""
    try:
        return _RECORD_ADAPTER.validate_json(body)
    except ValidationError:
        raise InvalidRecordError("not an internal record that this release can read") from None


def compute_fingerprint(speaker: Speaker, text: str) -> str:
    """Return a short hash of `speaker` and `text`.

    `text` must be redacted, because a short secret can be recovered from its hash by brute force.
    """
    return blake2b(f"{speaker}:{text.strip()}".encode(), digest_size=6).hexdigest()
