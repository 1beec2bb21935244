"""Kafka administration: topic creation, partition metadata, end offsets and committed offsets."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from emowatch.errors import KafkaUnavailableError
from emowatch.settings import Settings

REQUEST_TIMEOUT_SECONDS = 5
MAX_METADATA_ATTEMPTS = 4
METADATA_RETRY_SECONDS = 0.5
DEFAULT_REPLICATION_FACTOR = 3
TOPIC_CONFIG = {"cleanup.policy": "delete"}
"""Overrides a broker default of compaction, which would keep only the last record of each conversation."""

log = logging.getLogger(__name__)


class _TopicError(KafkaUnavailableError):
    """The cluster responded with an error code for a topic."""


class KafkaAdmin:
    """An admin client that connects on first use, with `client_options` from `build_client_options`.

    A request that fails, or exceeds `REQUEST_TIMEOUT_SECONDS`, raises `KafkaUnavailableError`.
    """

    def __init__(self, client_options: dict[str, Any]) -> None:
        self._servers = ",".join(client_options["bootstrap_servers"])
        timeout_ms = REQUEST_TIMEOUT_SECONDS * 1000
        self._client = AIOKafkaAdminClient(**client_options, request_timeout_ms=timeout_ms)
        self._consumer = AIOKafkaConsumer(
            **client_options, request_timeout_ms=timeout_ms, isolation_level="read_committed"
        )
        self._connect_lock = asyncio.Lock()
        self._connected = False
        self._known_topics: set[str] = set()
        """The topics that a request may name, because they exist or may be auto-created."""

    async def ensure_topics(self, topics: list[str], settings: Settings) -> None:
        """Create the missing `topics` if `settings.create_topics` is set, and verify that all are usable."""
        if settings.create_topics:
            await self._create_missing_topics(topics, settings.partitions, settings.replication)
            self._known_topics.update(topics)
        # The metadata of a new topic propagates with a delay.
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_TopicError),
            stop=stop_after_attempt(MAX_METADATA_ATTEMPTS),
            wait=wait_fixed(METADATA_RETRY_SECONDS),
            reraise=True,
        )
        await retrying(self.list_partitions, topics)

    async def require_topics(self, topics: list[str]) -> None:
        """Raise `KafkaUnavailableError` unless all `topics` exist.

        The request names no topic, because by default a broker auto-creates any topic that a request names.
        """
        if not self._known_topics.issuperset(topics) and (missing := await self._find_missing_topics(topics)):
            raise KafkaUnavailableError(
                f"no such topic, or no permission to describe it: {', '.join(missing)}"
            )
        self._known_topics.update(topics)

    async def _find_missing_topics(self, topics: list[str]) -> list[str]:
        async with self._guard_request():
            return sorted(set(topics) - set(await self._client.list_topics()))

    async def _create_missing_topics(
        self, topics: list[str], partition_count: int, replication_factor: int | None
    ) -> None:
        """Request the missing `topics`.

        An unsupported or unauthorized request is only logged: the cluster may auto-create them on first use.
        """
        if not (missing := await self._find_missing_topics(topics)):
            return
        async with self._guard_request():
            cluster = await self._client.describe_cluster()
            broker_ids = [broker["node_id"] for broker in cluster["brokers"]]
            if cluster["controller_id"] not in broker_ids:  # aiokafka would raise AttributeError.
                log.warning("Cannot create %s: the cluster has no controller", ", ".join(missing))
                return
            replica_count = replication_factor or min(DEFAULT_REPLICATION_FACTOR, len(broker_ids))
            new_topics = [
                NewTopic(topic, partition_count, replica_count, topic_configs=TOPIC_CONFIG)
                for topic in missing
            ]
            try:
                response = await self._client.create_topics(new_topics)
            except errors.IncompatibleBrokerVersion:
                log.warning("Cannot create %s: the cluster does not support CreateTopics", ", ".join(missing))
                return
        for topic, error_code, *detail in response.topic_errors:
            error_type = errors.for_code(error_code)
            if error_type is errors.NoError:
                log.info(
                    "Created topic %s: %d partitions, replication %d", topic, partition_count, replica_count
                )
            elif error_type is errors.TopicAuthorizationFailedError:
                log.warning("Not authorized to create topic %s", topic)
            elif error_type is not errors.TopicAlreadyExistsError:
                # Otherwise the broker could auto-create the topic with fewer replicas than configured.
                raise KafkaUnavailableError(f"cannot create topic {topic}: {error_type.__name__} {detail}")

    async def list_partitions(self, topics: Iterable[str]) -> list[TopicPartition]:
        """Return every partition of `topics`.

        Raises:
            KafkaUnavailableError: A topic is missing, or access to it is not authorized.
        """
        await self.require_topics(topic_names := list(topics))
        async with self._guard_request():
            descriptions = await self._client.describe_topics(topic_names)
        if error_messages := [
            f"topic {topic['topic']}: {errors.for_code(topic['error_code']).__name__}"
            for topic in descriptions
            if topic["error_code"]
        ]:
            raise _TopicError("; ".join(error_messages))
        return [
            TopicPartition(topic["topic"], partition["partition"])
            for topic in descriptions
            for partition in topic["partitions"]
        ]

    async def fetch_end_offsets(self, topics: Iterable[str]) -> dict[TopicPartition, int]:
        """Return the end offset of every partition of `topics`, excluding open transactions."""
        partitions = await self.list_partitions(topics)
        async with self._guard_request():
            return dict(await self._consumer.end_offsets(partitions))

    async def fetch_committed_offsets(
        self, group: str, partitions: Iterable[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """Return the offset that `group` has committed for each of `partitions`, or 0 if there is none."""
        offsets = dict.fromkeys(partitions, 0)
        async with self._guard_request():
            commits = await self._client.list_consumer_group_offsets(group, partitions=list(offsets))
        return offsets | {partition: max(commit.offset, 0) for partition, commit in commits.items()}

    async def close(self) -> None:
        """Close the connections."""
        await self._client.close()
        await self._consumer.stop()

    @asynccontextmanager
    async def _guard_request(self) -> AsyncIterator[None]:
        """Connect if necessary, apply the request timeout, and convert errors to `KafkaUnavailableError`."""
        try:
            async with self._connect_lock:
                if not self._connected:
                    await self._client.start()
                    await self._consumer.start()
                    self._connected = True
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                yield
        except TimeoutError:
            raise KafkaUnavailableError(
                f"Kafka at {self._servers} did not respond within {REQUEST_TIMEOUT_SECONDS} s"
            ) from None
        except errors.KafkaError as error:
            raise KafkaUnavailableError(f"Kafka at {self._servers}: {error}") from error
