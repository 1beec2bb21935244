"""The two Faust agents. Each acknowledges a batch only after Kafka has acknowledged all of its output."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from aiokafka import ConsumerRecord
from faust import StreamT

from emowatch.domain.events import Event
from emowatch.domain.records import Record, iter_speakers
from emowatch.errors import InvalidRecordError
from emowatch.kafka.dead_letters import DeadLetter
from emowatch.kafka.ingest import decode_internal_record, ingest_records
from emowatch.kafka.producer import MAX_RECORD_BYTES, OrderedProducer, ProducerRecord
from emowatch.kafka.scheduling import BatchScheduler, RoundRobinScheduler, TimestampScheduler
from emowatch.monitor.results import BatchResult
from emowatch.worker.assignment import Assignment
from emowatch.worker.consumer import FetchedRecords
from emowatch.worker.context import WorkerContext
from emowatch.worker.retry import retry_until_available

log = logging.getLogger(__name__)


class Agent:
    """The base class of an agent, which consumes fetched records in batches."""

    name: str
    scheduler_class: Callable[[], BatchScheduler]

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._producer = OrderedProducer(context.client_options)
        # With a single thread, the call of a cancelled batch finishes before the next batch starts.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix=self.name)

    async def run(self, stream: StreamT[FetchedRecords]) -> None:
        """Process `stream` until the app stops, and crash the app on an unexpected error.

        A batch consists of the records already fetched, so there is no batching delay.
        """
        assignment, scheduler = None, self.scheduler_class()
        try:
            async for fetch in stream:
                if fetch.assignment is not assignment:
                    assignment, scheduler = fetch.assignment, self.scheduler_class()
                scheduler.add_records(fetch.records)
                while assignment.is_active and stream.channel.empty() and (batch := scheduler.pop_batch()):  # type: ignore[attr-defined]
                    with assignment.track_batch():
                        await self.process_batch(batch, assignment)
                        assignment.offsets.acknowledge(batch)
                        self._context.health.record_progress(self.name)
        except (Exception, asyncio.CancelledError) as error:
            if not (stream.app.should_stop or stream.app.crashed):
                await stream.app.crash(error)  # Otherwise Faust would restart the agent and skip this batch.

    async def process_batch(self, batch: list[ConsumerRecord], assignment: Assignment) -> None:
        """Process `batch` and publish its output, retrying during outages.

        Raises:
            PartitionsRevokedError: `assignment` was revoked before the batch finished.
        """
        raise NotImplementedError

    async def close(self) -> None:
        """Shut down the executor without waiting, and close the producer."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        await self._producer.close()

    def _run_in_executor(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    async def _publish_records(self, records: list[ProducerRecord], assignment: Assignment) -> None:
        await assignment.run_until_revoked(
            self._context.publish_with_retries(f"{self.name} output", self._producer, records)
        )

    async def _publish_dead_letters(self, dead_letters: list[DeadLetter], assignment: Assignment) -> None:
        if dead_letters:
            await self._publish_records(
                [
                    dead_letter.to_producer_record(self._context.topics.dead_letters)
                    for dead_letter in dead_letters
                ],
                assignment,
            )
            example = dead_letters[0]
            self._context.metrics.dead_letters.labels(example.stage).inc(len(dead_letters))
            location = f"{example.topic} partition {example.partition} offset {example.offset}"
            log.warning(
                "%d dead letters, the first from %s: %s",
                len(dead_letters),
                location,
                example.reason,
            )


class IntakeAgent(Agent):
    """Consumes the input topics, and writes validated, redacted records to the internal topic."""

    name = "intake"
    scheduler_class = TimestampScheduler

    async def process_batch(self, batch: list[ConsumerRecord], assignment: Assignment) -> None:
        """Ingest `batch`, and publish its internal records and dead letters while `assignment` lasts."""
        context = self._context
        result = await assignment.run_until_revoked(
            retry_until_available(
                context.health,
                self.name,
                lambda: self._run_in_executor(ingest_records, batch, context.topics, context.settings.redact),
            )
        )
        await self._publish_records(result.encoded_records, assignment)
        await self._publish_dead_letters(result.dead_letters, assignment)
        topics = (record.topic for record in batch)
        context.metrics.count_input(topics, iter_speakers(result.records), result.skipped_topics)


class MonitorAgent(Agent):
    """Consumes the internal topic, scores its records, and publishes the events and alerts."""

    name = "monitor"
    scheduler_class = RoundRobinScheduler

    async def process_batch(self, batch: list[ConsumerRecord], assignment: Assignment) -> None:
        """Score `batch`, and publish its events and dead letters while `assignment` lasts."""
        monitor = self._context.monitor
        records: list[Record] = []
        dead_letters: list[DeadLetter] = []
        for record in batch:
            try:
                records.append(decode_internal_record(record))
            except InvalidRecordError as error:
                dead_letters.append(DeadLetter.from_record(record, "monitor", str(error)))

        result: BatchResult = await self._call_monitor(
            partial(monitor.save_batch, records, use_outbox=True), assignment
        )
        if result.outbox_versions:
            await self._publish_events(result.outbox_events, batch, assignment)
            await self._call_monitor(partial(monitor.mark_published, result), assignment)
        dead_letters += [
            DeadLetter.from_rejected_turn(rejection.turn, rejection.reason) for rejection in result.rejected
        ]
        await self._publish_dead_letters(dead_letters, assignment)
        self._record_metrics(len(batch), result)

    async def refresh_model_and_rules(self) -> None:
        """Reload changed rules even if no batch is running, and update the model and rule metrics."""
        await self._run_in_executor(self._context.metrics.record_model_and_rules, self._context.monitor)

    async def _call_monitor(self, operation: Callable[[], Any], assignment: Assignment) -> Any:
        """Run `operation` in the executor, retrying through outages until `assignment` is revoked."""
        return await assignment.run_until_revoked(
            retry_until_available(self._context.health, self.name, lambda: self._run_in_executor(operation))
        )

    async def _publish_events(
        self, events: Sequence[Event], batch: list[ConsumerRecord], assignment: Assignment
    ) -> None:
        encoded_events, oversized = [], []
        for event in events:
            if len((encoded := self._encode_event(event)).value) <= MAX_RECORD_BYTES:
                encoded_events.append(encoded)
            else:  # Tags and slots accumulate over a conversation's turns.
                oversized.append(self._build_oversize_dead_letter(event, batch))
        await self._publish_records(encoded_events, assignment)
        # These must be published before the store clears the events, or a crash would lose them.
        await self._publish_dead_letters(oversized, assignment)
        self._context.metrics.count_events(events)

    def _encode_event(self, event: Event) -> ProducerRecord:
        topics = self._context.topics
        topic = topics.alerts if event.type == "alert" else topics.events
        return ProducerRecord(topic, event.conversation_id.encode(), event.to_json())

    def _build_oversize_dead_letter(self, event: Event, batch: list[ConsumerRecord]) -> DeadLetter:
        record = next(record for record in batch if record.key == event.conversation_id.encode())
        reason = f"event {event.id} is over the limit of {MAX_RECORD_BYTES:,} bytes"
        return DeadLetter.from_record(record, "monitor", reason).model_copy(update={"id": event.id})

    def _record_metrics(self, record_count: int, result: BatchResult) -> None:
        metrics, now = self._context.metrics, time.time()
        # Turns that were posted over HTTP bypass the intake agent, which counts all other input.
        turns = (applied.record for applied in result.applied if applied.record.kind == "turn")
        internal_topic = self._context.topics.internal
        if http_speakers := [turn.speaker for turn in turns if turn.origin["topic"] == internal_topic]:
            metrics.count_input((), http_speakers)
        metrics.record_batch(result, record_count, lambda turn: max(now - turn.origin["timestamp"], 0))
