"""Tracking of the offsets that are safe to commit when records are processed out of order."""

from collections import defaultdict
from collections.abc import Iterable

from aiokafka import ConsumerRecord, TopicPartition

MAX_PENDING_RECORDS = 20_000
MAX_PENDING_BYTES = 16 * 1024 * 1024


class OffsetTracker:
    """Tracks the pending records: those that were fetched and are not yet acknowledged."""

    def __init__(self) -> None:
        # Each inner dict is an ordered set of offsets.
        self._pending_offsets: dict[TopicPartition, dict[int, None]] = defaultdict(dict)
        self._pending_bytes: dict[TopicPartition, int] = defaultdict(int)
        self._fetch_positions: dict[TopicPartition, int] = {}

    def add_pending(self, partition: TopicPartition, records: list[ConsumerRecord]) -> None:
        """Mark `records`, a non-empty fetch from `partition` in offset order, as pending."""
        self._pending_offsets[partition].update(dict.fromkeys(record.offset for record in records))
        self._pending_bytes[partition] += sum(map(_get_record_size, records))
        self.set_fetch_position(partition, records[-1].offset + 1)

    def set_fetch_position(self, partition: TopicPartition, position: int) -> None:
        """Record that `partition` has been fetched up to `position`, exclusive.

        The position can advance without records, because transactions and compaction leave offset gaps.
        """
        self._fetch_positions[partition] = position

    def acknowledge(self, records: Iterable[ConsumerRecord]) -> None:
        """Mark the pending `records` as processed."""
        for record in records:
            partition = TopicPartition(record.topic, record.partition)
            del self._pending_offsets[partition][record.offset]
            self._pending_bytes[partition] -= _get_record_size(record)

    def __len__(self) -> int:
        return sum(map(len, self._pending_offsets.values()))

    def get_committable_offsets(self) -> dict[TopicPartition, int]:
        """Return the lowest pending offset of each partition, or its fetch position if none is pending."""
        return {
            partition: next(iter(self._pending_offsets[partition]), position)
            for partition, position in self._fetch_positions.items()
        }

    def select_fetchable(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        """Return those of `partitions` that may be fetched, given that they share one buffer limit.

        A partition with no pending records is always fetchable, so that a burst on another cannot starve it.
        """
        is_full = (
            sum(len(self._pending_offsets[partition]) for partition in partitions) >= MAX_PENDING_RECORDS
            or sum(self._pending_bytes[partition] for partition in partitions) >= MAX_PENDING_BYTES
        )
        return [partition for partition in partitions if not (is_full and self._pending_offsets[partition])]


def _get_record_size(record: ConsumerRecord) -> int:
    return len(record.value or b"") + len(record.key or b"")
