"""Detection of idle conversations, excluding those whose turns are delayed by an outage or consumer lag."""

import asyncio
import time
from contextlib import suppress
from itertools import islice

from aiokafka import TopicPartition

from emowatch.kafka.admin import KafkaAdmin
from emowatch.kafka.ingest import encode_internal_record
from emowatch.kafka.producer import OrderedProducer
from emowatch.worker.assignment import Assignment, PartitionsRevokedError
from emowatch.worker.context import WorkerContext
from emowatch.worker.retry import retry_until_available

MAX_TIMEOUTS_PER_SCAN = 10_000
GRACE_PERIOD_SECONDS = 60.0
"""The delay of the first scan after startup or an outage, in which producers can send buffered turns."""

_OPERATION_NAME = "idle timeout scan"


class IdleTimeoutScanner:
    """Publishes an `IdleTimeoutRecord` to the internal topic for each idle conversation.

    Only the owner of that topic's partition 0 scans. Concurrent scans are safe: the records are idempotent.
    """

    def __init__(self, context: WorkerContext, admin: KafkaAdmin) -> None:
        self._context = context
        self._admin = admin
        self._producer = OrderedProducer(context.client_options)

    async def run_scan(self, assignment: Assignment) -> None:
        """Scan once if `assignment` has partition 0 of the internal topic. A revocation cancels the scan."""
        context = self._context
        if assignment.is_active and TopicPartition(context.topics.internal, 0) in assignment.partitions:
            with suppress(PartitionsRevokedError):
                await assignment.run_until_revoked(
                    retry_until_available(context.health, _OPERATION_NAME, self._publish_idle_timeouts)
                )

    async def close(self) -> None:
        """Close the producer."""
        await self._producer.close()

    async def _publish_idle_timeouts(self) -> None:
        context = self._context
        context.health.end_wait(_OPERATION_NAME)
        grace_seconds = min(GRACE_PERIOD_SECONDS, context.settings.silence)
        if context.health.get_seconds_since_outage() < grace_seconds:
            return
        start_time = time.monotonic()
        await self._wait_for_commits()
        elapsed_seconds = time.monotonic() - start_time
        if context.health.get_seconds_since_outage() < grace_seconds + elapsed_seconds:
            return
        # A turn sent before `start_time` is now in the store, or precedes these records in the topic.
        timeout_iterator = context.monitor.iter_idle_timeouts(context.settings.silence + elapsed_seconds)
        timeouts = await asyncio.to_thread(lambda: list(islice(timeout_iterator, MAX_TIMEOUTS_PER_SCAN)))
        records = [encode_internal_record(timeout, context.topics) for timeout in timeouts]
        await context.publish_with_retries(f"{_OPERATION_NAME} output", self._producer, records)

    async def _wait_for_commits(self) -> None:
        """Wait until the whole consumer group has committed the current end offsets."""
        topics = self._context.topics
        end_offsets = await self._admin.fetch_end_offsets(topics.consumed)
        while True:
            committed_offsets = await self._admin.fetch_committed_offsets(topics.group, end_offsets)
            if all(committed_offsets[partition] >= offset for partition, offset in end_offsets.items()):
                return
            await asyncio.sleep(1)
