"""Ordering, expiry, overflow and offsets of the delivery queue."""

from collections import Counter
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch.webhooks.config import Receiver
from emowatch.webhooks.delivery_queue import DeliveryQueue
from tests.support.sample_alerts import make_alert

NOW = 1_800_000_000.0


def make_queue(**options):
    statuses = []
    receiver = Receiver(name="r", url="http://127.0.0.1/", format="slack", **options)
    return DeliveryQueue(receiver, statuses.append), statuses


def enqueue_alert(queue, alert_id, partition=0, offset=0, publish_time=0, age_seconds=0, **fields):
    timestamp = datetime.fromtimestamp(NOW - age_seconds, UTC)
    queue.add_record(
        partition, offset, publish_time, make_alert(alert_id, timestamp=timestamp, **fields), NOW
    )


def deliver_alerts(queue, now=NOW, max_count=100):
    sent_ids = []
    while len(sent_ids) < max_count and (queued := queue.peek_alert(now)):
        sent_ids.append(queued.alert.id)
        queue.complete_alert(queued, "delivered")
    return sent_ids


def test_partitions_are_merged_by_publish_time_and_keep_their_order():
    queue, _ = make_queue()
    enqueue_alert(queue, "second", partition=0, offset=0, publish_time=20)
    enqueue_alert(queue, "from a slow clock", partition=0, offset=1, publish_time=5)
    enqueue_alert(queue, "first", partition=1, offset=0, publish_time=10)
    enqueue_alert(queue, "last", partition=1, offset=1, publish_time=30)
    assert deliver_alerts(queue) == ["first", "second", "from a slow clock", "last"]


def test_alert_older_than_max_age_is_not_delivered():
    queue, statuses = make_queue()
    enqueue_alert(queue, "yesterday", age_seconds=86_400)
    assert (deliver_alerts(queue), statuses, queue.get_committable_offsets()) == ([], ["old"], {0: 1})


def test_queued_alert_expires_after_max_age():
    queue, statuses = make_queue(max_age="10m")
    enqueue_alert(queue, "older", offset=0, age_seconds=300)
    enqueue_alert(queue, "newer", offset=1)
    assert (deliver_alerts(queue, now=NOW + 400), statuses) == (["newer"], ["expired", "delivered"])


def test_full_queue_drops_oldest_alert_even_if_in_flight():
    queue, statuses = make_queue(max_queued=2)
    enqueue_alert(queue, 0, offset=0)
    in_flight = queue.peek_alert(NOW)
    enqueue_alert(queue, 1, offset=1)
    enqueue_alert(queue, 2, offset=2)
    queue.complete_alert(in_flight, "delivered")
    assert deliver_alerts(queue) == ["1", "2"]
    assert Counter(statuses) == {"overflowed": 1, "delivered": 2}


def test_republished_alert_is_delivered_once():
    queue, _ = make_queue()
    for offset, alert_id in enumerate(["firing", "resolved", "firing", "resolved"]):
        enqueue_alert(queue, alert_id, offset=offset)
    assert (deliver_alerts(queue), queue.get_committable_offsets()) == (["firing", "resolved"], {0: 4})


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.booleans()), max_size=20), st.integers(0, 20)
)
def test_restart_from_committable_offsets_delivers_exactly_the_remaining_alerts(
    records, count_before_restart
):
    def load_queue(offsets):
        queue, _ = make_queue(rules="abuse")
        for offset, (partition, publish_time, is_match) in enumerate(records):
            if offset >= offsets.get(partition, 0):
                enqueue_alert(
                    queue, offset, partition, offset, publish_time, rule="abuse" if is_match else "at_risk"
                )
        return queue

    first_queue = load_queue({})
    ids_before_restart = deliver_alerts(first_queue, max_count=count_before_restart)
    ids_after_restart = deliver_alerts(load_queue(first_queue.get_committable_offsets()))
    assert sorted(map(int, ids_before_restart + ids_after_restart)) == [
        offset for offset, record in enumerate(records) if record[2]
    ]
