"""Conversion of input records to redacted internal records or dead letters."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from aiokafka import ConsumerRecord

from emowatch.domain.records import AcceptedTurn, Record, parse_record
from emowatch.errors import InvalidRecordError, RegistryUnavailableError
from emowatch.ingest.validation import PartialRecordError, accept_record
from emowatch.kafka.config import Topics
from emowatch.kafka.dead_letters import DeadLetter
from emowatch.kafka.producer import MAX_RECORD_BYTES, ProducerRecord
from emowatch.kafka.record_metadata import get_record_id, get_record_origin, get_record_timestamp

log = logging.getLogger(__name__)


@dataclass
class IngestResult:
    """The result of ingesting a batch of input records."""

    records: list[Record] = field(default_factory=list)
    encoded_records: list[ProducerRecord] = field(default_factory=list)
    """The entries of `records`, encoded for the internal topic."""
    skipped_topics: list[str] = field(default_factory=list)
    """The topic of each valid input record that produced no internal record."""
    dead_letters: list[DeadLetter] = field(default_factory=list)


def ingest_records(records: Sequence[ConsumerRecord], topics: Topics, redacting: bool) -> IngestResult:
    """Return `records` decoded and validated by the sources of `topics`, and redacted if `redacting`.

    Record keys are ignored, because producers omit them or use keys other than the conversation id.

    Raises:
        RegistryUnavailableError: The schema registry is unavailable, so the batch must be retried.
    """
    result = IngestResult()
    for record in records:
        accepted, reason = _ingest_record(record, topics, redacting)
        encoded_records = [encode_internal_record(internal_record, topics) for internal_record in accepted]
        if any(len(encoded.value) > MAX_RECORD_BYTES for encoded in encoded_records):
            byte_count = max(len(encoded.value) for encoded in encoded_records)
            reason = f"a turn has {byte_count:,} bytes, over the limit of {MAX_RECORD_BYTES:,} bytes"
            accepted, encoded_records = [], []
        result.records += accepted
        result.encoded_records += encoded_records
        if reason:
            result.dead_letters.append(DeadLetter.from_record(record, "intake", reason))
        elif not accepted:
            result.skipped_topics.append(record.topic)
    return result


def _ingest_record(record: ConsumerRecord, topics: Topics, redacting: bool) -> tuple[list[Record], str]:
    """Return the valid internal records in `record`, and the reason if any part of it was rejected."""
    if record.value is None:  # A tombstone deletes a key from a compacted topic, and has no payload.
        return [], ""
    try:
        accepted = accept_record(
            record.value,
            received_time=get_record_timestamp(record),
            source=topics.sources[topics.inputs[record.topic]],
            headers={name.lower(): value for name, value in record.headers or () if value is not None},
            record_id=get_record_id(record),
            origin=get_record_origin(record),
            redaction_enabled=redacting,
        )
    except PartialRecordError as error:
        return error.records, str(error)
    except InvalidRecordError as error:
        return [], str(error)
    except RegistryUnavailableError:
        raise
    except Exception as error:
        # This is not an outage: the same record would fail again after every restart.
        log.exception("Record %s could not be read", get_record_id(record))
        return [], f"emowatch failed on this record ({type(error).__name__})"
    return accepted, ""


def encode_internal_record(record: Record, topics: Topics) -> ProducerRecord:
    """Return `record` serialized for `topics.internal`, keyed by its conversation id."""
    return ProducerRecord(topics.internal, record.conversation_id.encode(), record.to_json())


def decode_internal_record(record: ConsumerRecord) -> Record:
    """Return the parsed value of a `record` that `encode_internal_record` wrote.

    Raises:
        InvalidRecordError: The value is invalid, or the key is not its conversation id.
    """
    parsed = parse_record(record.value or b"")
    if record.key != parsed.conversation_id.encode():
        raise InvalidRecordError("an internal record must be keyed by its conversation id")
    if parsed.kind == "turn":
        return _add_default_origin(parsed, record)
    if parsed.kind == "call":
        return parsed.model_copy(
            update={"turns": [_add_default_origin(turn, record) for turn in parsed.turns]}
        )
    return parsed


def _add_default_origin(turn: AcceptedTurn, record: ConsumerRecord) -> AcceptedTurn:
    """Return `turn`, with the internal `record` as its origin if it has no input topic.

    A turn that was posted over HTTP is in no input topic, so its dead letter must refer to `record`.
    """
    if "topic" in turn.origin:
        return turn
    return turn.model_copy(update={"origin": get_record_origin(record) | turn.origin})
