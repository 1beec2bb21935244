"""The objects that the components of a worker share."""

from dataclasses import dataclass
from typing import Any

from emowatch.kafka.config import Topics
from emowatch.kafka.producer import OrderedProducer, ProducerRecord
from emowatch.monitor.core import Monitor
from emowatch.observability.metrics import Metrics
from emowatch.settings import Settings
from emowatch.worker.health import HealthTracker
from emowatch.worker.retry import retry_until_available


@dataclass(frozen=True)
class WorkerContext:
    """The configuration, monitor, metrics and health state of one worker."""

    settings: Settings
    topics: Topics
    client_options: dict[str, Any]
    monitor: Monitor
    metrics: Metrics
    health: HealthTracker

    async def publish_with_retries(
        self, operation_name: str, producer: OrderedProducer, records: list[ProducerRecord]
    ) -> None:
        """Publish `records` with `producer`, retrying without a timeout until Kafka acknowledges them all.

        A failed or slow write is reported to `health` under `operation_name`.
        """
        if not records:
            return
        with self.health.report_slow_response(operation_name, "kafka", "Kafka has not acknowledged a write"):
            await retry_until_available(self.health, operation_name, lambda: producer.publish(records))
