"""Replay of files to an input topic, in the form in which a producer would write their records."""

import asyncio
import json
import time
from collections.abc import Sequence
from pathlib import Path

from emowatch.errors import InvalidRecordError
from emowatch.ingest.files.lines import RawRecord
from emowatch.ingest.files.options import FileOptions
from emowatch.ingest.files.reader import FileError, get_display_name, read_records
from emowatch.ingest.formats.parsed_items import get_conversation_id
from emowatch.ingest.sources import SourceDecoder
from emowatch.kafka.config import KafkaSettingsError, Topics
from emowatch.kafka.producer import ProducerRecord
from emowatch.replay.context import ReplayContext

_MAX_BURST_SECONDS = 0.25


async def replay_files(
    context: ReplayContext,
    paths: Sequence[Path],
    topic: str | None,
    source_name: str | None,
    records_per_second: float | None,
    file_options: FileOptions,
) -> None:
    """Read `paths` with `file_options`, and publish their records at up to `records_per_second`.

    `topic` defaults to the first matching input topic, and `source_name` to that topic's format. Records are
    keyed by conversation id, which preserves each conversation's order. An invalid record or an unreadable
    file is reported to `context` and skipped.

    Raises:
        KafkaSettingsError: `topic` or `source_name` is invalid.
        KafkaUnavailableError: The topic is unusable, or Kafka does not respond.
    """
    topic, source_name = _resolve_destination(context.topics, topic, source_name)
    source = context.topics.sources[source_name]
    await context.admin.ensure_topics([topic], context.settings)
    rate_limiter = _RateLimiter(records_per_second)
    file_options = file_options._replace(field_expressions=source.field_expressions)
    for path in paths:
        try:
            # Reading blocks the event loop only while no write is in flight. A thread would ignore Ctrl-C.
            for raw_records in read_records(path, file_options):
                records = [
                    record
                    for raw_record in raw_records
                    for record in _build_producer_records(context, path, raw_record, topic, source)
                ]
                while records:
                    permit_count = await rate_limiter.acquire_permits(len(records))
                    await context.publish_records(records[:permit_count])
                    del records[:permit_count]
        except FileError as error:
            context.report_error(str(error))


def _resolve_destination(topics: Topics, topic: str | None, source_name: str | None) -> tuple[str, str]:
    """Validate `topic` and `source_name`, and return them with their defaults applied."""
    if source_name and source_name not in topics.sources.names:
        raise KafkaSettingsError(f"--format: {source_name!r} is not one of {', '.join(topics.sources.names)}")
    topic = topic or next(
        (name for name, topic_source in topics.inputs.items() if source_name in (None, topic_source)), None
    )
    if topic is None:
        raise KafkaSettingsError(f"no topic in EMOWATCH_TOPICS has the format {source_name}: specify --topic")
    if topic in topics.produced:
        raise KafkaSettingsError(f"--topic: {topic} is a topic that emowatch writes, not an input topic")
    return topic, source_name or topics.inputs.get(topic, "native")


def _build_producer_records(
    context: ReplayContext, path: Path, raw_record: RawRecord, topic: str, source: SourceDecoder
) -> list[ProducerRecord]:
    try:
        if raw_record.error:
            raise InvalidRecordError(raw_record.error)
        decoded = source.decode(raw_record.value)
    except InvalidRecordError as error:
        context.report_error(f"{get_display_name(path)}:{raw_record.line_number}: {error}")
        return []
    for message in decoded.errors:
        context.report_error(f"{get_display_name(path)}:{raw_record.line_number}: {message}")
    if not decoded.items:  # For example a private note, which must not be published.
        return []
    if source.config.format == "otel":  # An OTel batch mixes conversations, so all share one partition.
        return [ProducerRecord(topic, b"replay", raw_record.value)]
    if raw_record.value.lstrip().startswith(b"["):  # An array can mix conversations and private notes.
        elements = (
            RawRecord(raw_record.line_number, json.dumps(element).encode())
            for element in json.loads(raw_record.value)
        )
        return [
            record
            for element in elements
            for record in _build_producer_records(context, path, element, topic, source)
        ]
    return [ProducerRecord(topic, get_conversation_id(decoded.items[0]).encode(), raw_record.value)]


class _RateLimiter:
    def __init__(self, permits_per_second: float | None) -> None:
        self._interval_seconds = 1 / permits_per_second if permits_per_second else 0.0
        self._next_permit_time: float | None = None

    async def acquire_permits(self, max_count: int) -> int:
        """Wait for the next permit, and return the number available, up to `max_count`.

        Unused permits accumulate for at most `_MAX_BURST_SECONDS`.
        """
        if not self._interval_seconds:
            return max_count
        now = time.monotonic()
        start_time = (
            now if self._next_permit_time is None else max(self._next_permit_time, now - _MAX_BURST_SECONDS)
        )
        await asyncio.sleep(start_time - now)
        permit_count = min(max_count, 1 + int(max(time.monotonic() - start_time, 0) / self._interval_seconds))
        self._next_permit_time = start_time + permit_count * self._interval_seconds
        return permit_count
