"""Schedulers that group fetched records into batches and determine their processing order."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Protocol

from aiokafka import ConsumerRecord

MAX_BATCH_RECORDS = 256
MAX_BATCH_BYTES = 256 * 1024
"""Processing time grows with text size, and a batch must finish well within the liveness timeout."""
MAX_RECORDS_PER_CONVERSATION = 4
"""The limit per batch. The model scores a conversation's turns sequentially, which delays the whole batch."""


class BatchScheduler(Protocol):
    """A queue of fetched records that is consumed in batches."""

    def add_records(self, records: Iterable[ConsumerRecord]) -> None:
        """Enqueue `records`, which must be in offset order within each partition."""

    def pop_batch(self) -> list[ConsumerRecord]:
        """Remove and return the next batch, which is empty only if the queue is empty."""


class _BatchBuilder:
    def __init__(self) -> None:
        self.records: list[ConsumerRecord] = []
        self.is_full = False
        self._byte_count = 0

    def add_record(self, record: ConsumerRecord) -> None:
        self.records.append(record)
        self._byte_count += len(record.value or b"")
        self.is_full = len(self.records) >= MAX_BATCH_RECORDS or self._byte_count >= MAX_BATCH_BYTES


class TimestampScheduler:
    """Merges partitions by timestamp, as a best effort to order a conversation that spans several."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, int], deque[ConsumerRecord]] = {}

    def add_records(self, records: Iterable[ConsumerRecord]) -> None:
        """Append each of `records` to the queue of its partition."""
        for record in records:
            self._queues.setdefault((record.topic, record.partition), deque()).append(record)

    def pop_batch(self) -> list[ConsumerRecord]:
        """Remove and return a batch of the oldest records, preserving the order within each partition."""
        heap = [(queue[0].timestamp or 0, partition) for partition, queue in self._queues.items() if queue]
        heapq.heapify(heap)
        batch = _BatchBuilder()
        while heap and not batch.is_full:
            _, partition = heapq.heappop(heap)
            queue = self._queues[partition]
            batch.add_record(queue.popleft())
            if queue:
                heapq.heappush(heap, (queue[0].timestamp or 0, partition))
        return batch.records


class RoundRobinScheduler:
    """Schedules conversations round-robin, so that a burst in one conversation does not starve the others."""

    def __init__(self) -> None:
        self._queues: OrderedDict[bytes | None, deque[ConsumerRecord]] = OrderedDict()

    def add_records(self, records: Iterable[ConsumerRecord]) -> None:
        """Append each of `records` to the queue of its key, which is the conversation id."""
        for record in records:
            self._queues.setdefault(record.key, deque()).append(record)

    def pop_batch(self) -> list[ConsumerRecord]:
        """Remove and return a batch with at most `MAX_RECORDS_PER_CONVERSATION` records for each key."""
        batch = _BatchBuilder()
        for _ in range(len(self._queues)):
            key, queue = self._queues.popitem(last=False)
            for _ in range(MAX_RECORDS_PER_CONVERSATION):
                if queue and not batch.is_full:
                    batch.add_record(queue.popleft())
            if queue:
                self._queues[key] = queue
            if batch.is_full:
                break
        return batch.records
