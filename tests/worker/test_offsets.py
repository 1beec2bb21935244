"""Unit tests of batch scheduling and offset tracking."""

from collections import defaultdict

import pytest
from aiokafka import ConsumerRecord, TopicPartition
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch.kafka import scheduling
from emowatch.kafka.scheduling import RoundRobinScheduler, TimestampScheduler
from emowatch.worker import offsets
from emowatch.worker.offsets import OffsetTracker

PARTITION_A, PARTITION_B = TopicPartition("t", 0), TopicPartition("t", 1)


def make_record(partition, offset, key=b"", timestamp=0, value=b""):
    return ConsumerRecord(*partition, offset, timestamp, 0, key, value, None, 0, 0, ())


# Each fetch is a list of (conversation, offset gap) pairs. Transactions and compaction cause such gaps.
FETCHES = st.lists(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=30), max_size=8
)


@settings(derandomize=True, deadline=None)
@given(FETCHES, st.sampled_from([TimestampScheduler, RoundRobinScheduler]), st.randoms(use_true_random=False))
def test_commit_never_passes_pending_record_and_conversation_order_is_preserved(
    fetches, scheduler_class, rng
):
    tracker, scheduler, end_offsets = OffsetTracker(), scheduler_class(), defaultdict(int)
    pending_records, processed_offsets = [], defaultdict(list)

    def process_batch():
        batch = scheduler.pop_batch()
        tracker.acknowledge(batch)
        for record in batch:
            pending_records.remove(record)
            processed_offsets[record.partition, record.key].append(record.offset)
        for partition, offset in tracker.get_committable_offsets().items():
            pending_offsets = [
                record.offset for record in pending_records if record.partition == partition.partition
            ]
            assert offset == min(pending_offsets, default=end_offsets[partition])
        return batch

    for fetch in fetches:
        partition, records = rng.choice([PARTITION_A, PARTITION_B]), []
        for conversation, gap in fetch:
            end_offsets[partition] += gap
            records.append(
                make_record(partition, end_offsets[partition] - 1, bytes([conversation]), rng.randrange(9))
            )
        tracker.add_pending(partition, records)
        scheduler.add_records(records)
        pending_records += records
        if rng.random() < 0.5:
            process_batch()
    while process_batch():
        pass
    assert pending_records == []
    assert all(
        conversation_offsets == sorted(conversation_offsets)
        for conversation_offsets in processed_offsets.values()
    )


def test_commit_passes_transaction_marker_only_after_earlier_records_are_acknowledged():
    tracker, records = OffsetTracker(), [make_record(PARTITION_A, 7)]
    tracker.add_pending(PARTITION_A, records)
    tracker.set_fetch_position(PARTITION_A, 9)
    assert tracker.get_committable_offsets() == {PARTITION_A: 7}
    tracker.acknowledge(records)
    assert tracker.get_committable_offsets() == {PARTITION_A: 9}


def test_full_buffer_does_not_starve_partition_without_pending_records():
    tracker, large_records = (
        OffsetTracker(),
        [make_record(PARTITION_A, 0, value=bytes(offsets.MAX_PENDING_BYTES))],
    )
    tracker.add_pending(PARTITION_A, large_records)
    assert tracker.select_fetchable([PARTITION_A, PARTITION_B]) == [PARTITION_B]
    tracker.add_pending(PARTITION_B, [make_record(PARTITION_B, 0)])
    assert tracker.select_fetchable([PARTITION_A, PARTITION_B]) == []
    tracker.acknowledge(large_records)
    assert tracker.select_fetchable([PARTITION_A, PARTITION_B]) == [PARTITION_A, PARTITION_B]


def test_timestamp_scheduler_merges_partitions_by_timestamp():
    scheduler = TimestampScheduler()
    scheduler.add_records(
        [make_record(PARTITION_A, 0, timestamp=1), make_record(PARTITION_A, 1, timestamp=3)]
    )
    scheduler.add_records(
        [make_record(PARTITION_B, 0, timestamp=2), make_record(PARTITION_B, 1, timestamp=4)]
    )
    assert [record.timestamp for record in scheduler.pop_batch()] == [1, 2, 3, 4]


def test_round_robin_scheduler_limits_bursting_conversation_and_requeues_it_last():
    scheduler = RoundRobinScheduler()
    scheduler.add_records(make_record(PARTITION_A, offset, b"burst") for offset in range(1000))
    scheduler.add_records(make_record(PARTITION_A, 1000 + index, str(index).encode()) for index in range(300))
    first_batch, second_batch = scheduler.pop_batch(), scheduler.pop_batch()
    assert len(first_batch) == scheduling.MAX_BATCH_RECORDS
    assert [record.key for record in first_batch].count(b"burst") == scheduling.MAX_RECORDS_PER_CONVERSATION
    assert second_batch[0].key != b"burst"
    assert len({record.key for record in first_batch + second_batch}) == 301


@pytest.mark.parametrize("scheduler_class", [TimestampScheduler, RoundRobinScheduler])
def test_batch_is_limited_by_byte_size(scheduler_class):
    scheduler = scheduler_class()
    scheduler.add_records(
        make_record(PARTITION_A, offset, value=bytes(scheduling.MAX_BATCH_BYTES // 2)) for offset in range(3)
    )
    assert [len(scheduler.pop_batch()) for _ in range(3)] == [2, 1, 0]
