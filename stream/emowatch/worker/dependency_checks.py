"""Periodic checks of each dependency, so that an idle worker also detects an outage."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from emowatch.errors import ModelChangedError
from emowatch.kafka.admin import KafkaAdmin
from emowatch.model.engine import InferenceInput
from emowatch.model.factory import open_engine
from emowatch.worker.assignment import Assignment
from emowatch.worker.context import WorkerContext
from emowatch.worker.retry import retry_until_available

CHECK_INTERVAL_SECONDS = 2.0


class DependencyChecks:
    """Checks that each return when a dependency responds. Until then, /readyz reports it as unavailable."""

    def __init__(self, context: WorkerContext, admin: KafkaAdmin) -> None:
        self._context = context
        self._health = context.health
        self._admin = admin
        # A separate engine, so that a check cannot switch the monitor's model in the middle of a batch.
        self._triton_engine = open_engine(context.settings) if context.settings.triton else None

    async def check_store(self) -> None:
        """Wait until the store responds to a ping."""
        await self._run_check("store", "Redis has not responded", self._context.monitor.store.ping)

    async def check_model(self) -> None:
        """Wait until Triton responds to an inference request. With an in-process model, do nothing."""
        if engine := self._triton_engine:
            with suppress(ModelChangedError, ValueError):  # Both errors show that Triton responded.
                await self._run_check(
                    "model",
                    f"Triton at {self._context.settings.triton} has not responded",
                    lambda: engine.step([InferenceInput("", "user", (), b"")]),
                )

    async def check_topics(self) -> None:
        """Wait until every topic is usable, creating the missing ones if the settings allow it."""
        settings, topics = self._context.settings, self._context.topics.all
        reason = f"Kafka at {settings.kafka} has not responded"
        with self._health.report_slow_response("topics", "kafka", reason):
            await retry_until_available(
                self._health, "topics", lambda: self._admin.ensure_topics(topics, settings)
            )

    async def check_lag(self, assignment: Assignment) -> None:
        """Update the lag metrics of `assignment`, and record progress for each agent that has no lag."""
        topics = self._context.topics
        end_offsets = await retry_until_available(
            self._health, "lag", lambda: self._admin.fetch_end_offsets(topics.consumed)
        )
        processed_offsets = assignment.offsets.get_committable_offsets()
        # Before a partition's first fetch, only the group's committed offset gives its position.
        if unfetched := [
            partition for partition in assignment.partitions if partition not in processed_offsets
        ]:
            processed_offsets |= await retry_until_available(
                self._health, "lag", lambda: self._admin.fetch_committed_offsets(topics.group, unfetched)
            )
        if not assignment.is_active:
            return
        self._context.metrics.pending_records.set(len(assignment.offsets))
        lag_by_topic = dict.fromkeys(topics.consumed, 0)
        for partition in assignment.partitions:
            partition_lag = end_offsets.get(partition, 0) - processed_offsets.get(partition, 0)
            lag_by_topic[partition.topic] += max(partition_lag, 0)
        for topic, record_count in lag_by_topic.items():
            self._context.metrics.lag.labels(topic).set(record_count)
        if not any(lag_by_topic[topic] for topic in topics.inputs):
            self._health.record_progress("intake")
        if not lag_by_topic[topics.internal]:
            self._health.record_progress("monitor")

    async def _run_check(self, dependency: str, slow_reason: str, send_request: Callable[[], object]) -> None:
        """Call the blocking `send_request` in a thread until `dependency` responds."""
        operation_name = f"{dependency} check"
        with self._health.report_slow_response(operation_name, dependency, slow_reason):
            await retry_until_available(self._health, operation_name, lambda: asyncio.to_thread(send_request))


async def run_periodically(job: Callable[[], Awaitable[None]]) -> None:
    """Run `job` until cancelled, with a delay of `CHECK_INTERVAL_SECONDS` between runs."""
    while True:
        await job()
        await asyncio.sleep(CHECK_INTERVAL_SECONDS)
