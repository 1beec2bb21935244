"""The id, timestamp and origin of a Kafka record."""

import time

from aiokafka import ConsumerRecord

from emowatch.domain.records import RecordOrigin
from emowatch.ingest.validation import MAX_CLOCK_SKEW_SECONDS


def get_record_id(record: ConsumerRecord) -> str:
    """Return a unique id for `record`. It includes the timestamp, since a recreated topic reuses offsets."""
    return f"{record.topic}/{record.partition}/{record.offset}/{record.timestamp}"


def get_record_timestamp(record: ConsumerRecord) -> float:
    """Return the timestamp of `record` in Unix seconds.

    Producers set the timestamp, so it can be missing or in the future. It then defaults to the current time.
    """
    now = time.time()
    seconds: float = (record.timestamp or 0) / 1000
    return seconds if 0 < seconds <= now + MAX_CLOCK_SKEW_SECONDS else now


def get_record_origin(record: ConsumerRecord) -> RecordOrigin:
    """Return the topic, partition, offset and timestamp of `record`."""
    return {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": get_record_timestamp(record),
    }
