"""The Kafka clients and counters of one `emowatch replay` run."""

import asyncio
from collections.abc import Callable
from typing import Self

from emowatch.errors import KafkaUnavailableError
from emowatch.kafka.admin import KafkaAdmin
from emowatch.kafka.config import Topics, build_client_options
from emowatch.kafka.producer import OrderedProducer, ProducerRecord
from emowatch.settings import Settings

KAFKA_TIMEOUT_SECONDS = 60


class ReplayContext:
    """An async context manager that owns the Kafka clients for `settings`.

    `on_warning` receives each warning and error message. The constructor raises `KafkaSettingsError` if the
    settings are invalid.
    """

    def __init__(self, settings: Settings, on_warning: Callable[[str], None]) -> None:
        self.settings = settings
        self.on_warning = on_warning
        self.topics = Topics.from_settings(settings)
        self.client_options = build_client_options(settings)
        self.admin = KafkaAdmin(self.client_options)
        self.published_count = 0
        self.error_count = 0
        self._producer = OrderedProducer(self.client_options)

    async def publish_records(self, records: list[ProducerRecord]) -> None:
        """Publish `records`, and add them to `published_count`.

        Raises:
            KafkaUnavailableError: Kafka did not acknowledge them within `KAFKA_TIMEOUT_SECONDS`.
            KafkaError: The write failed.
        """
        try:
            await asyncio.wait_for(self._producer.publish(records), KAFKA_TIMEOUT_SECONDS)
        except TimeoutError:
            raise KafkaUnavailableError(
                f"Kafka did not acknowledge a write within {KAFKA_TIMEOUT_SECONDS} s"
            ) from None
        self.published_count += len(records)

    def report_error(self, message: str) -> None:
        """Increment `error_count`, and pass `message` to `on_warning`."""
        self.error_count += 1
        self.on_warning(message)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._producer.close()
        await self.admin.close()
