"""Converts turns from Kafka, HTTP, files and Python to redacted records with a timestamp and an ID."""

from datetime import UTC, datetime

from pydantic import JsonValue

from emowatch.domain.records import (
    AcceptedTurn,
    EndRecord,
    LlmCall,
    Record,
    RecordOrigin,
    SlotChange,
    compute_fingerprint,
)
from emowatch.domain.turns import Turn
from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.envelopes import Headers
from emowatch.ingest.formats.parsed_items import ParsedLlmCall, ParsedSlotChange, ParsedTurn
from emowatch.ingest.sources import NATIVE_DECODER, SourceDecoder
from emowatch.redact import redact, redact_field

MAX_CLOCK_SKEW_SECONDS = 60.0
"""A producer's timestamp is replaced if it is more than this many seconds in the future."""


class PartialRecordError(InvalidRecordError):
    """Part of a batch, such as one span, is invalid. `records` holds the valid part."""

    def __init__(self, reason: str, records: list[Record]) -> None:
        super().__init__(reason)
        self.records = records


def accept_record(
    value: bytes,
    *,
    received_time: float,
    source: SourceDecoder = NATIVE_DECODER,
    headers: Headers | None = None,
    record_id: str | None = None,
    origin: RecordOrigin | None = None,
    redaction_enabled: bool = True,
    include_labels: bool = False,
) -> list[Record]:
    """Decode `value` with `source`, and return an internal record for each item in it.

    `received_time` is in Unix seconds, and `headers` are the Kafka or HTTP headers.
    `record_id` must be the same for every delivery of this record, and unique among records. An item without
    an ID derives one from `record_id`, never from its text, because users repeat messages. `origin` is copied
    to each turn, with the turn's `label` added if `include_labels` is true. Personal data is redacted if
    `redaction_enabled` is true.

    Raises:
        InvalidRecordError: The record is invalid. It is a `PartialRecordError` if other items are usable.
        RegistryUnavailableError: The record's Avro schema could not be fetched.
    """
    collector = source.decode(value, headers)
    records: list[Record] = []
    for index, item in enumerate(collector.items):
        default_id = f"{record_id}/{index}" if record_id else None
        if isinstance(item, ParsedTurn):
            has_label = include_labels and item.label not in (None, "")
            turn_origin = (
                (origin or RecordOrigin()) | RecordOrigin(label=str(item.label)) if has_label else origin
            )
            records.append(
                accept_turn(
                    item.turn,
                    received_time=received_time,
                    default_id=default_id,
                    origin=turn_origin,
                    redaction_enabled=redaction_enabled,
                    flags=item.flags,
                )
            )
        elif isinstance(item, ParsedLlmCall):
            records.append(
                _accept_call(item, received_time, item.id or default_id, origin, redaction_enabled)
            )
        elif isinstance(item, ParsedSlotChange):
            slots = {name: None if _is_empty(value) else value for name, value in item.slots.items()}
            records.append(
                SlotChange(
                    conversation_id=item.conversation_id,
                    received_time=received_time,
                    id=item.id or default_id,
                    slots=_redact_slots(slots) if redaction_enabled else slots,
                    reset=item.reset,
                )
            )
        else:
            records.append(
                EndRecord(
                    conversation_id=item.conversation_id,
                    received_time=received_time,
                    id=item.id or default_id,
                    timestamp=item.timestamp,
                )
            )
    if collector.errors:
        suffix = f" (and {len(collector.errors) - 1:,} more)" if collector.errors[1:] else ""
        raise PartialRecordError(collector.errors[0] + suffix, records)
    return records


def accept_turn(
    turn: Turn,
    *,
    received_time: float,
    default_id: str | None = None,
    origin: RecordOrigin | None = None,
    redaction_enabled: bool = True,
    flags: tuple[str, ...] = (),
) -> AcceptedTurn:
    """Return `turn` as an internal record, redacted if `redaction_enabled` is true.

    `received_time`, in Unix seconds, replaces a timestamp that is missing or in the future. `default_id`
    replaces a missing `turn_id`. `origin` and `flags` are copied to the record.
    """
    producer_timestamp = turn.timestamp
    if producer_timestamp and producer_timestamp.timestamp() > received_time + MAX_CLOCK_SKEW_SECONDS:
        producer_timestamp = None
    text, tags, state = turn.text, turn.tags, turn.state
    if state:
        state = {name: value for name, value in state.items() if not _is_empty(value)}
    if redaction_enabled:
        text = redact(text)
        tags = {redact(name): redact_field(name, value) for name, value in tags.items()}
        state = state and _redact_slots(state)
    return AcceptedTurn(
        conversation_id=turn.conversation_id,
        received_time=received_time,
        speaker=turn.speaker,
        role=turn.role,
        text=text,
        turn_id=turn.turn_id or default_id,
        timestamp=producer_timestamp or datetime.fromtimestamp(received_time, UTC),
        has_producer_timestamp=producer_timestamp is not None,
        tags=tags,
        state=state,
        end=turn.end,
        flags=flags,
        origin=origin or RecordOrigin(),
    )


def _accept_call(
    call: ParsedLlmCall,
    received_time: float,
    call_id: str | None,
    origin: RecordOrigin | None,
    redaction_enabled: bool,
) -> LlmCall:
    turns = [
        accept_turn(
            turn,
            received_time=received_time,
            default_id=call_id and f"{call_id}/{index}",
            origin=origin,
            redaction_enabled=redaction_enabled,
        )
        for index, turn in enumerate(call.turns)
    ]
    return LlmCall(
        conversation_id=turns[0].conversation_id,
        received_time=received_time,
        id=call_id,
        history_fingerprints=[
            compute_fingerprint(speaker, redact(text) if redaction_enabled else text)
            for speaker, text in call.earlier_messages
        ],
        turns=turns,
        ends_with_reply=call.has_reply,
    )


def _is_empty(value: JsonValue) -> bool:
    return value in (None, "", [], {})


def _redact_slots(slots: dict[str, JsonValue], name_prefix: str = "") -> dict[str, JsonValue]:
    return {redact(name): _redact_value(f"{name_prefix}{name}", value) for name, value in slots.items()}


def _redact_value(name: str, value: JsonValue) -> JsonValue:
    match value:
        case str():
            return redact_field(name, value)
        case dict():
            return _redact_slots(value, name_prefix=f"{name}.")
        case list():
            return [_redact_value(name, element) for element in value]
        case int() | float() if value == int(value):
            # Bots also store card and phone numbers in numeric slots.
            digits = str(int(value))
            redacted = redact_field(name, digits)
            return value if redacted == digits else redacted
        case _:
            return value
