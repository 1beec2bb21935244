"""Forwards turns to the workers through Kafka, and monitors the workers' consumer lag."""

import asyncio
from collections import deque
from collections.abc import Sequence

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from emowatch.domain.records import Record, iter_speakers
from emowatch.errors import KafkaUnavailableError
from emowatch.kafka.admin import KafkaAdmin
from emowatch.kafka.config import Topics, build_client_options
from emowatch.kafka.ingest import encode_internal_record
from emowatch.kafka.producer import OrderedProducer
from emowatch.settings import Settings
from emowatch.web.turn_sink import SubmitResult

PUBLISH_TIMEOUT_SECONDS = 10.0
LAG_CHECK_INTERVAL_SECONDS = 3.0
MAX_LAG_CHECKS = 4
"""The workers are reported as lagging if a record is still uncommitted after this many checks."""


class KafkaForwarder:
    """A `TurnSink` that publishes records to the internal topic."""

    requires_record_id = True

    def __init__(self, settings: Settings) -> None:
        """Configure the Kafka clients. Raises `KafkaSettingsError` if `settings` are invalid."""
        self._topics = Topics.from_settings(settings)
        self._client_options = build_client_options(settings)
        self._producer = OrderedProducer(self._client_options)
        self._publish_lock = asyncio.Lock()
        self._topic_exists = False
        self._stale_reason: str | None = None

    def get_stale_reason(self) -> str | None:
        """See `TurnSink.get_stale_reason`."""
        return self._stale_reason

    async def submit(self, records: Sequence[Record]) -> SubmitResult:
        """Publish `records`, and return a `QueuedResponse` body with status 202. See `TurnSink.submit`.

        The records are already validated, so they bypass the input topics and the workers' validation.
        """
        try:
            async with asyncio.timeout(PUBLISH_TIMEOUT_SECONDS), self._publish_lock:
                await self._require_topic()
                try:
                    await self._producer.publish(
                        [encode_internal_record(record, self._topics) for record in records]
                    )
                except asyncio.CancelledError:
                    await self._producer.close()  # Otherwise it keeps retrying after the request has failed.
                    raise
        except TimeoutError:
            raise KafkaUnavailableError(
                f"Kafka did not acknowledge the turns in {PUBLISH_TIMEOUT_SECONDS:.0f} s"
            ) from None
        except KafkaError as error:
            raise KafkaUnavailableError(f"Kafka: {error}") from error
        return SubmitResult(202, {"accepted": len(list(iter_speakers(records)))})

    async def _require_topic(self) -> None:
        """Raise `KafkaUnavailableError` until a worker has created the internal topic.

        Publishing earlier would make the broker auto-create it with one partition and one replica.
        """
        if not self._topic_exists:
            admin = KafkaAdmin(self._client_options)
            try:
                await admin.require_topics([self._topics.internal])
            finally:
                await admin.close()
            self._topic_exists = True

    async def run(self) -> None:
        """Check the consumer lag periodically until cancelled, and then close the Kafka clients."""
        admin = KafkaAdmin(self._client_options)
        end_offset_history: deque[dict[TopicPartition, int]] = deque(maxlen=MAX_LAG_CHECKS + 1)
        try:
            while True:
                try:
                    end_offsets = await admin.fetch_end_offsets(self._topics.consumed)
                    end_offset_history.append(end_offsets)
                    committed_offsets = await admin.fetch_committed_offsets(self._topics.group, end_offsets)
                except KafkaUnavailableError as error:
                    self._stale_reason = f"New turns may be missing: Kafka is unavailable ({error})."
                else:
                    overdue_count = _compute_lag(end_offset_history[0], committed_offsets)
                    if len(end_offset_history) > MAX_LAG_CHECKS and overdue_count:
                        lag = _compute_lag(end_offsets, committed_offsets)
                        self._stale_reason = f"The workers are stopped or behind. Records waiting: {lag:,}."
                    else:
                        self._stale_reason = None
                await asyncio.sleep(LAG_CHECK_INTERVAL_SECONDS)
        finally:
            await self._producer.close()
            await admin.close()


def _compute_lag(end_offsets: dict[TopicPartition, int], committed_offsets: dict[TopicPartition, int]) -> int:
    """Return the number of records before `end_offsets` that are not committed."""
    return sum(
        max(end_offset - committed_offsets.get(partition, end_offset), 0)
        for partition, end_offset in end_offsets.items()
    )
