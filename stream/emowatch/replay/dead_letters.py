"""Replay of dead letters: their records are read from the source topic and ingested again.

The results are written directly to the internal topic, with their original ids. Other consumers of the source
topic therefore see no duplicates, and a repeated replay is idempotent.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from pydantic import ValidationError

from emowatch.errors import InvalidRecordError, KafkaUnavailableError
from emowatch.kafka.dead_letters import DeadLetter
from emowatch.kafka.ingest import decode_internal_record, encode_internal_record, ingest_records
from emowatch.kafka.producer import ProducerRecord
from emowatch.kafka.scheduling import TimestampScheduler
from emowatch.replay.context import KAFKA_TIMEOUT_SECONDS, ReplayContext


async def replay_dead_letters(context: ReplayContext) -> None:
    """Replay the record of every dead letter within the retention period.

    A record that is deleted or still invalid is reported to `context` and skipped.

    Raises:
        KafkaUnavailableError: A topic is missing, or Kafka does not respond.
        RegistryUnavailableError: The schema registry is unavailable.
    """
    await context.admin.require_topics([context.topics.dead_letters, context.topics.internal])
    scheduler = TimestampScheduler()
    async with AIOKafkaConsumer(
        **context.client_options,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        fetch_max_wait_ms=100,
    ) as consumer:
        for partition, offsets in (await _collect_source_offsets(context, consumer)).items():
            if partition.topic not in context.topics.consumed:
                context.report_error(f"{len(offsets):,} records of {partition.topic}: not an input topic")
                continue
            end_offset = (await context.admin.fetch_end_offsets([partition.topic])).get(partition, 0)
            for start_offset, stop_offset in _merge_into_ranges(offsets):
                async for record in _read_range(
                    consumer, partition, start_offset, min(stop_offset, end_offset)
                ):
                    if record.offset in offsets:
                        offsets.remove(record.offset)
                        scheduler.add_records([record])
            for offset in sorted(offsets):
                context.report_error(f"{_format_location(partition, offset)}: Kafka has deleted this record")
    while batch := scheduler.pop_batch():
        await context.publish_records(
            [encoded for record in batch for encoded in _reingest_record(context, record)]
        )


def _reingest_record(context: ReplayContext, record: ConsumerRecord) -> list[ProducerRecord]:
    location = _format_location(TopicPartition(record.topic, record.partition), record.offset)
    if record.topic == context.topics.internal:  # It was posted over HTTP, and the server redacted it.
        try:
            return [encode_internal_record(decode_internal_record(record), context.topics)]
        except InvalidRecordError as error:
            context.report_error(f"{location}: {error}")
            return []
    result = ingest_records([record], context.topics, context.settings.redact)
    for dead_letter in result.dead_letters:
        context.report_error(f"{location}: {dead_letter.reason}")
    return result.encoded_records


async def _collect_source_offsets(
    context: ReplayContext, consumer: AIOKafkaConsumer
) -> dict[TopicPartition, set[int]]:
    """Return the offsets that the dead letters refer to, by source partition.

    Dead letters older than the retention period are skipped: the store can no longer deduplicate them.
    """
    min_timestamp, expired_ids = time.time() - context.settings.retention, set()
    source_offsets = defaultdict(set)
    end_offsets = await context.admin.fetch_end_offsets([context.topics.dead_letters])
    for partition, end_offset in end_offsets.items():
        async for record in _read_range(consumer, partition, 0, end_offset):
            try:
                dead_letter = DeadLetter.model_validate_json(record.value or b"")
            except ValidationError:
                context.report_error(f"{_format_location(partition, record.offset)}: not a dead letter")
                continue
            if record.timestamp / 1000 < min_timestamp:
                expired_ids.add(dead_letter.id)
            else:
                source_partition = TopicPartition(dead_letter.topic, dead_letter.partition)
                source_offsets[source_partition].add(dead_letter.offset)
    if expired_ids:
        context.on_warning(f"Skipped {len(expired_ids):,} dead letters older than EMOWATCH_RETENTION.")
    return source_offsets


def _merge_into_ranges(offsets: set[int], max_gap: int = 1000) -> list[tuple[int, int]]:
    """Return half-open ranges that cover `offsets`. Reading a gap below `max_gap` is faster than a seek."""
    ranges: list[tuple[int, int]] = []
    for offset in sorted(offsets):
        start_offset = ranges.pop()[0] if ranges and offset - ranges[-1][1] < max_gap else offset
        ranges.append((start_offset, offset + 1))
    return ranges


async def _read_range(
    consumer: AIOKafkaConsumer, partition: TopicPartition, start_offset: int, stop_offset: int
) -> AsyncIterator[ConsumerRecord]:
    """Yield the records of `partition` in [`start_offset`, `stop_offset`) that Kafka still retains."""
    consumer.assign([partition])
    consumer.seek(partition, start_offset)
    deadline = time.monotonic() + KAFKA_TIMEOUT_SECONDS
    while await consumer.position(partition) < stop_offset:
        if time.monotonic() > deadline:
            raise KafkaUnavailableError(
                f"Kafka returned no records of {partition.topic} within {KAFKA_TIMEOUT_SECONDS} s"
            )
        for record in (await consumer.getmany(timeout_ms=200)).get(partition, []):
            deadline = time.monotonic() + KAFKA_TIMEOUT_SECONDS
            if record.offset < stop_offset:
                yield record


def _format_location(partition: TopicPartition, offset: int) -> str:
    return f"{partition.topic} partition {partition.partition} offset {offset}"
