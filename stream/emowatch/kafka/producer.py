"""A Kafka producer that preserves record order and waits for acknowledgements."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import DefaultPartitioner

MAX_BATCH_BYTES = 64 * 1024
MAX_RECORD_BYTES = 1_000_000
"""Below Kafka's default limit. A larger record would be rejected on every retry and block its partition."""
REQUEST_TIMEOUT_SECONDS = 10


class ProducerRecord(NamedTuple):
    """A record to publish. Its `key` determines the partition."""

    topic: str
    key: bytes
    value: bytes


class OrderedProducer:
    """An idempotent producer that connects on first use and reconnects after a failure.

    It does not support concurrent calls. It replaces Faust's producer, which is not idempotent and can
    therefore reorder a conversation when it retries. `client_options` comes from `build_client_options`.
    """

    def __init__(self, client_options: dict[str, Any]) -> None:
        self._client_options = client_options
        self._producer: AIOKafkaProducer | None = None
        self._partitioner = DefaultPartitioner()

    async def publish(self, records: Iterable[ProducerRecord]) -> None:
        """Publish `records`, and return when every in-sync replica has them. There is no timeout.

        Raises:
            KafkaError: A write failed. Each partition may have received a prefix of its records.
        """
        try:
            producer = self._producer or await self._start_producer()
            records_by_partition = await self._group_by_partition(producer, records)
            errors = await asyncio.gather(
                *(
                    self._send_to_partition(producer, partition, partition_records)
                    for partition, partition_records in records_by_partition.items()
                ),
                return_exceptions=True,
            )
            for error in errors:
                if error is not None:
                    raise error
        except Exception:
            await self.close()  # A failed batch leaves a gap in the producer's sequence numbers.
            raise

    async def close(self) -> None:
        """Close the connection. The next call to `publish` opens a new one."""
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(producer.stop(), timeout=1)
            await producer.client.close()

    async def _start_producer(self) -> AIOKafkaProducer:
        producer = AIOKafkaProducer(
            **self._client_options,
            enable_idempotence=True,
            max_batch_size=MAX_BATCH_BYTES,
            request_timeout_ms=REQUEST_TIMEOUT_SECONDS * 1000,
        )
        try:
            await producer.start()
        except BaseException:
            await producer.stop()
            raise
        self._producer = producer
        return producer

    async def _group_by_partition(
        self, producer: AIOKafkaProducer, records: Iterable[ProducerRecord]
    ) -> dict[TopicPartition, list[ProducerRecord]]:
        partition_ids_by_topic: dict[str, list[int]] = {}
        records_by_partition = defaultdict(list)
        for record in records:
            if record.topic not in partition_ids_by_topic:
                partition_ids_by_topic[record.topic] = sorted(await producer.partitions_for(record.topic))
            partition_ids = partition_ids_by_topic[record.topic]
            partition_id = self._partitioner(record.key, partition_ids, partition_ids)
            records_by_partition[TopicPartition(record.topic, partition_id)].append(record)
        return records_by_partition

    async def _send_to_partition(
        self, producer: AIOKafkaProducer, partition: TopicPartition, records: list[ProducerRecord]
    ) -> None:
        """Send `records` with one batch in flight, so that no batch is written after one that failed."""
        next_index = 0
        while next_index < len(records):
            batch = producer.create_batch()
            while next_index < len(records) and batch.append(
                key=records[next_index].key, value=records[next_index].value, timestamp=None
            ):
                next_index += 1
            delivery = await producer.send_batch(batch, partition.topic, partition=partition.partition)
            await delivery
