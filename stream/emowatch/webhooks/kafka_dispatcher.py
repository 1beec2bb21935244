"""Webhook delivery from the alerts topic.

The topic is the durable queue. Each receiver has its own consumer group, which commits an alert's offset only
after its delivery has completed. Alerts therefore survive a restart, workers share the deliveries, and a slow
receiver blocks neither stream processing nor another receiver.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError
from prometheus_client import CollectorRegistry
from pydantic import ValidationError

from emowatch.domain.events import AlertEvent
from emowatch.kafka.config import Topics, build_client_options
from emowatch.settings import Settings
from emowatch.webhooks.config import Receiver
from emowatch.webhooks.sender import WebhookSender, create_senders, run_senders

log = logging.getLogger(__name__)

RECONNECT_DELAY_SECONDS = 2.0
CLOSE_TIMEOUT_SECONDS = 3.0


def get_consumer_group(topics: Topics, receiver: Receiver) -> str:
    """Return the name of the consumer group that reads `topics.alerts` for `receiver`."""
    return f"{topics.group}.webhook.{receiver.name}"


class KafkaWebhookDispatcher:
    """Delivers the alerts topic to the receivers in `settings.webhooks`, with metrics in `registry`.

    The constructor loads the webhooks file, so that an invalid file raises `YamlError` at worker startup.
    """

    def __init__(self, settings: Settings, registry: CollectorRegistry) -> None:
        self._senders = create_senders(settings.webhooks, registry)
        self._topics = Topics.from_settings(settings)
        self._client_options = build_client_options(settings)

    async def run(self) -> None:
        """Deliver alerts until cancelled, retrying during outages. With no receivers, return immediately."""
        await run_senders(
            self._senders, lambda sender: _AlertConsumer(sender, self._topics, self._client_options).run()
        )


class _AlertConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    """Fills a sender's queue from the alerts topic, and commits the offsets of completed alerts."""

    def __init__(self, sender: WebhookSender, topics: Topics, client_options: dict[str, Any]) -> None:
        self._sender = sender
        self._queue = sender.queue
        self._topic = topics.alerts
        self._client_options = client_options | {"group_id": get_consumer_group(topics, sender.receiver)}
        self._committed_offsets: dict[int, int] = {}

    async def run(self) -> None:
        """Consume until cancelled, and reconnect after any error."""
        while True:
            self._consumer = AIOKafkaConsumer(
                **self._client_options,
                auto_offset_reset="earliest",
                enable_auto_commit=False,
                metadata_max_age_ms=30_000,
                rebalance_timeout_ms=30_000,  # An in-flight request can finish before a revocation.
            )
            try:
                self._consumer.subscribe([self._topic], listener=self)
                await self._consumer.start()
                while True:
                    await self._fetch_alerts()
                    with suppress(CommitFailedError):  # A rebalance is in progress.
                        await self._commit_offsets()
            except Exception as error:  # A webhook failure must not stop stream processing.
                self._sender.failure_counter.inc()
                log.warning("Webhook %s can't read %s: %r", self._sender.receiver.name, self._topic, error)
            finally:
                await self._close_consumer()
            await asyncio.sleep(RECONNECT_DELAY_SECONDS)

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Wait for the in-flight request, then commit and clear the queue."""
        async with self._sender.request_lock:
            await self._release_partitions()

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        """Do nothing: the next fetch refills the queue from the committed offsets."""

    async def _fetch_alerts(self) -> None:
        records_by_partition = await self._consumer.getmany(timeout_ms=250, max_records=1000)
        now = time.time()
        for records in records_by_partition.values():
            for record in records:
                alert = self._parse_alert(record)
                self._queue.add_record(record.partition, record.offset, record.timestamp, alert, now)
            self._sender.queue_updated.set()

    def _parse_alert(self, record: ConsumerRecord) -> AlertEvent | None:
        try:
            return AlertEvent.model_validate_json(record.value or b"")
        except ValidationError:
            log.warning("%s[%d]@%d is not an alert", record.topic, record.partition, record.offset)
            return None

    async def _commit_offsets(self) -> None:
        offsets = self._queue.get_committable_offsets()
        if offsets and offsets != self._committed_offsets:
            await self._consumer.commit(
                {TopicPartition(self._topic, partition): offset for partition, offset in offsets.items()}
            )
            self._committed_offsets = offsets

    async def _release_partitions(self) -> None:
        """Commit and clear the queue. If the commit fails, the next owner resends under the same ids."""
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self._commit_offsets(), CLOSE_TIMEOUT_SECONDS)
        self._queue.clear()

    async def _close_consumer(self) -> None:
        await self._release_partitions()
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self._consumer.stop(), CLOSE_TIMEOUT_SECONDS)
