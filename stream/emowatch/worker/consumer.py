"""Faust's Kafka consumer, with its fetch loop and its offset management replaced.

The unmodified driver commits offsets past unprocessed records, drops records that arrive during a rebalance,
reads aborted transactions, and permanently stops polling once its buffer is full. It also uses more CPU per
record than the rest of the worker, so this consumer passes a whole fetch to an agent as one message.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition, errors
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message
from mode import Service
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt, wait_fixed

from emowatch.kafka.config import Topics
from emowatch.worker.assignment import Assignment
from emowatch.worker.health import HealthTracker
from emowatch.worker.retry import retry_until_available

POLL_TIMEOUT_SECONDS = 0.2
FETCH_MAX_WAIT_MS = 100
FETCH_MAX_BYTES = 8 * 1024 * 1024
FETCH_MAX_RECORDS = 5000
COMMIT_TIMEOUT_SECONDS = 3.0
CONNECT_RETRY_SECONDS = 1.0
MAX_CONSECUTIVE_POLL_FAILURES = 30
"""After one of aiokafka's background tasks has failed, every poll fails until the worker restarts."""

_AUTHORIZATION_ERRORS = (errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError)
# After these errors, aiokafka's position is past records that it never returned.
_DATA_LOSS_ERRORS = (errors.CorruptRecordException, errors.UnsupportedCodecError, errors.RecordTooLargeError)

log = logging.getLogger(__name__)
FAUST_LOGGER = logging.getLogger("faust")
"""The logger of Faust service subclasses, which would otherwise log lifecycle messages under `emowatch`."""

RecordsByPartition = dict[TopicPartition, list[ConsumerRecord]]


@dataclass(frozen=True)
class FetchedRecords:
    """The message that an agent receives: consecutive pending records of one partition."""

    assignment: Assignment
    records: list[ConsumerRecord] = field(repr=False)  # Faust logs the repr of message values.


class PassthroughSchema(faust.Schema):  # type: ignore[type-arg]
    """A schema that does not deserialize, because a deserialization error would stop the stream."""

    def loads_value(self, app: Any, message: Message, **_: Any) -> Any:
        """Return the value of `message` unchanged."""
        return message.value


class NullTableManager(TableManager):
    """A table manager with no tables. State is in the store, so there is no changelog to recover."""

    logger = FAUST_LOGGER

    async def on_start(self) -> None:
        """Skip changelog recovery."""

    async def wait_until_tables_registered(self) -> None:
        """Return immediately, because no table is ever registered."""


class Consumer(driver.Consumer):
    """The consumer of `app`. It fetches `topics.consumed`, and reports membership and outages to `health`."""

    logger = FAUST_LOGGER
    _thread: "_ConsumerThread"

    def __init__(
        self, app: faust.App, client_options: dict[str, Any], topics: Topics, health: HealthTracker
    ) -> None:
        self.client_options = client_options
        self.current_assignment = Assignment()
        self._topics = topics
        self._health = health
        self._committed_offsets: dict[TopicPartition, int] = {}
        super().__init__(
            app.transport,
            callback=app.topics.on_message,
            on_partitions_revoked=None,
            on_partitions_assigned=None,
            loop=app.loop,
            beacon=app.beacon,
        )

    def _new_consumer_thread(self) -> "_ConsumerThread":
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        """Activate `current_assignment` with the `assigned` partitions of generation `generation_id`."""
        await self.app.topics.on_partitions_assigned(assigned)
        self.app.flow_control.resume()
        self.app.on_rebalance_end()
        self.current_assignment.partitions = sorted(TopicPartition(*partition) for partition in assigned)
        self.current_assignment.assigned.set()
        self._health.is_group_member = True
        log.info("Assigned %d partitions in generation %d", len(assigned), generation_id)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        """Drain and commit `current_assignment`, and replace it with an empty one."""
        await self.drain_and_commit(grace_seconds=min(2.0, self.app.conf.broker_session_timeout / 4))
        self.current_assignment, self._committed_offsets = Assignment(), {}

    async def drain_and_commit(self, grace_seconds: float) -> None:
        """Start no new batch, wait up to `grace_seconds` for the in-flight batches, and commit."""
        self._health.is_group_member = False
        await self.current_assignment.revoke(grace_seconds)
        await self.commit()

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        """Commit the offsets that have advanced, and return whether any were committed.

        Faust calls this periodically; its arguments are ignored. A failed commit causes only redelivery.
        """
        assignment, committed_offsets = self.current_assignment, self._committed_offsets
        offsets = dict(assignment.offsets.get_committable_offsets().items() - committed_offsets.items())
        if offsets and await self._thread.call_thread(self._thread.commit_offsets, assignment, offsets):
            committed_offsets.update(offsets)
            return True
        return False

    async def verify_all_partitions_active(self) -> None:
        """Disable Faust's stall check, which only logs. `HealthTracker` fails /healthz instead."""

    @Service.task
    async def _run_fetch_loop(self) -> None:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_PollError),
            stop=stop_after_attempt(MAX_CONSECUTIVE_POLL_FAILURES),
            wait=wait_fixed(POLL_TIMEOUT_SECONDS),
            before_sleep=_log_poll_failure,
            reraise=True,
        )
        while not self.should_stop:
            await retrying(retry_until_available, self._health, "fetch", self._fetch_and_dispatch)

    async def _fetch_and_dispatch(self) -> None:
        polled_assignment = self.current_assignment
        fetchable = self._select_fetchable_partitions(polled_assignment)
        if polled_assignment.is_closing or (polled_assignment.partitions and not fetchable):
            await asyncio.sleep(POLL_TIMEOUT_SECONDS / 4)
            return
        assignment, records_by_partition, positions = await self._thread.call_thread(
            self._thread.poll_partitions, polled_assignment, fetchable
        )
        for partition, position in positions.items():
            assignment.offsets.set_fetch_position(partition, position)
        for partition, records in records_by_partition.items():
            assignment.offsets.add_pending(partition, records)
        for partition, records in records_by_partition.items():
            await assignment.assigned.wait()
            if assignment.is_active:
                await self.callback(self._build_message(partition, FetchedRecords(assignment, records)))

    def _select_fetchable_partitions(self, assignment: Assignment) -> list[TopicPartition]:
        """Apply a separate buffer limit to each agent, so that a blocked monitor does not block intake."""
        inputs = [partition for partition in assignment.partitions if partition.topic in self._topics.inputs]
        internal = [
            partition for partition in assignment.partitions if partition.topic == self._topics.internal
        ]
        return assignment.offsets.select_fetchable(inputs) + assignment.offsets.select_fetchable(internal)

    def _build_message(self, partition: TopicPartition, fetch: FetchedRecords) -> Message:
        return Message(
            partition.topic,
            partition.partition,
            offset=fetch.records[-1].offset,
            timestamp=0.0,
            timestamp_type=0,
            headers=None,
            key=None,
            value=fetch,  # type: ignore[arg-type]
            checksum=None,
            serialized_value_size=0,
            generation_id=self.app.consumer_generation_id,
        )


class FatalConsumerError(Exception):
    """The consumer failed and the worker must restart. aiokafka recovers from ordinary outages by itself."""


class _PollError(FatalConsumerError):
    """A poll failed. The error is fatal only after `MAX_CONSECUTIVE_POLL_FAILURES` attempts."""


def _log_poll_failure(state: RetryCallState) -> None:
    assert state.outcome is not None
    log.warning("Polling Kafka failed: %s", state.outcome.exception())


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """Runs on aiokafka's event loop, so a rebalance can interleave with its methods only at an `await`."""

    logger = FAUST_LOGGER
    consumer: Consumer

    async def on_start(self) -> None:
        """Create the aiokafka consumer, and retry its connection until it succeeds or the service stops."""
        session_timeout_ms = int(self.app.conf.broker_session_timeout * 1000)
        self._consumer = AIOKafkaConsumer(
            **self.consumer.client_options,
            group_id=self.app.conf.id,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=FETCH_MAX_WAIT_MS,
            fetch_max_bytes=FETCH_MAX_BYTES,
            max_poll_records=FETCH_MAX_RECORDS,
            max_poll_interval_ms=2**31 - 1,  # The duration of an outage is unbounded.
            session_timeout_ms=session_timeout_ms,
            heartbeat_interval_ms=session_timeout_ms // 10,
            rebalance_timeout_ms=session_timeout_ms,
            request_timeout_ms=session_timeout_ms + 10_000,  # JoinGroup blocks until the rebalance ends.
            metadata_max_age_ms=30_000,
        )
        async for attempt in AsyncRetrying(
            retry=retry_if_exception_type(errors.KafkaConnectionError), wait=wait_fixed(CONNECT_RETRY_SECONDS)
        ):
            with attempt:
                if not self.should_stop:
                    await self._consumer.start()

    async def poll_partitions(
        self, polled_assignment: Assignment, partitions: list[TopicPartition]
    ) -> tuple[Assignment, RecordsByPartition, dict[TopicPartition, int]]:
        """Poll `partitions` of `polled_assignment` once.

        Return the assignment that owns the records, which differs after a rebalance; the records; and the
        fetch position of each partition that returned no records.

        Raises:
            FatalConsumerError: The poll failed for a reason other than authorization.
        """
        kafka_consumer = self._ensure_consumer()
        try:
            records_by_partition: RecordsByPartition = await kafka_consumer.getmany(
                *partitions, timeout_ms=POLL_TIMEOUT_SECONDS * 1000
            )
        except _AUTHORIZATION_ERRORS:
            raise
        except _DATA_LOSS_ERRORS as error:
            raise FatalConsumerError(f"cannot continue without skipping records: {error}") from error
        except errors.KafkaError as error:
            raise _PollError(error) from error
        assignment = self.consumer.current_assignment
        positions = {}
        if assignment is polled_assignment:
            idle_partitions = [
                partition
                for partition in partitions
                if partition not in records_by_partition and kafka_consumer.highwater(partition) is not None
            ]
            with suppress(errors.IllegalStateError):
                positions = {
                    partition: await kafka_consumer.position(partition) for partition in idle_partitions
                }
        has_rebalanced = self.consumer.current_assignment is not polled_assignment
        return assignment, records_by_partition, {} if has_rebalanced else positions

    async def commit_offsets(self, assignment: Assignment, offsets: dict[TopicPartition, int]) -> bool:
        """Commit `offsets` if `assignment` is still current, and return whether the commit succeeded."""
        if assignment is not self.consumer.current_assignment:
            return False
        try:
            async with asyncio.timeout(COMMIT_TIMEOUT_SECONDS):
                await self._ensure_consumer().commit(offsets)
        except (errors.KafkaError, TimeoutError) as error:
            log.warning(
                "Offsets were not committed (%s). Some records may be read again", type(error).__name__
            )
            return False
        return True
