"""The dead-letter record, which reports a rejected record or turn."""

from datetime import UTC, datetime
from typing import Literal, Self

from aiokafka import ConsumerRecord
from pydantic import BaseModel

from emowatch.domain.events import SCHEMA_VERSION, compute_event_id
from emowatch.domain.records import AcceptedTurn
from emowatch.kafka.producer import ProducerRecord
from emowatch.kafka.record_metadata import get_record_id, get_record_timestamp


class DeadLetter(BaseModel):
    """A reference to a rejected record, with the reason for the rejection.

    It does not contain the payload, because an invalid record cannot be redacted.
    """

    id: str
    stage: Literal["intake", "monitor"]
    reason: str
    topic: str
    partition: int
    offset: int
    conversation_id: str | None = None
    turn_id: str | None = None
    timestamp: datetime
    """The Kafka timestamp of the rejected record."""
    schema_version: int = SCHEMA_VERSION

    @classmethod
    def from_record(cls, record: ConsumerRecord, stage: Literal["intake", "monitor"], reason: str) -> Self:
        """Return the dead letter for a `record` that `stage` rejected for `reason`."""
        return cls(
            id=compute_event_id("dead letter", get_record_id(record)),
            stage=stage,
            reason=reason,
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            timestamp=datetime.fromtimestamp(get_record_timestamp(record), UTC),
        )

    @classmethod
    def from_rejected_turn(cls, turn: AcceptedTurn, reason: str) -> Self:
        """Return the dead letter for a `turn` that the monitor rejected for `reason`."""
        return cls.model_validate(
            {
                **turn.origin,
                "id": compute_event_id("dead letter", turn.conversation_id, turn.speaker, turn.turn_id or ""),
                "stage": "monitor",
                "reason": reason,
                "conversation_id": turn.conversation_id,
                "turn_id": turn.turn_id,
            }
        )

    def to_producer_record(self, topic: str) -> ProducerRecord:
        """Return this dead letter as a record for `topic`, keyed by its id."""
        return ProducerRecord(topic, self.id.encode(), self.model_dump_json().encode())
