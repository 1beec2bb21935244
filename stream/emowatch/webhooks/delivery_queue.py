"""The in-memory queue of one receiver's undelivered alerts, which can be rebuilt from the alerts topic."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from emowatch.domain.events import AlertEvent
from emowatch.webhooks.config import Receiver

DeliveryStatus = Literal["delivered", "rejected", "expired", "overflowed", "old"]

MAX_COMPLETED_IDS = 10_000
"""The number of completed alert ids that are kept for deduplication."""


class QueuedAlert(NamedTuple):
    """An alert with the partition, offset and publish time of its record."""

    partition: int
    offset: int
    publish_time: float
    alert: AlertEvent


class DeliveryQueue:
    """Queues the alerts that match `receiver`, and merges their partitions by publish time.

    It preserves the order within each partition, and therefore within each conversation. `on_completed` is
    called once with the final status of each matching alert.
    """

    def __init__(self, receiver: Receiver, on_completed: Callable[[DeliveryStatus], None]) -> None:
        self._receiver = receiver
        self._on_completed = on_completed
        self._queues: defaultdict[int, deque[QueuedAlert]] = defaultdict(deque)
        self._next_offsets: dict[int, int] = {}
        self._completed_ids: OrderedDict[str, None] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def add_record(
        self, partition: int, offset: int, publish_time: float, alert: AlertEvent | None, now: float
    ) -> None:
        """Advance `partition` past `offset`, and queue `alert` if it matches and has not expired at `now`.

        `alert` is None for a record that contains no alert. A full queue drops the alert with the earliest
        `publish_time`.
        """
        self._next_offsets[partition] = offset + 1
        if alert is None or not self._receiver.matches_alert(alert):
            return
        if self._is_expired(alert, now):
            self._on_completed("old")
            return
        self._queues[partition].append(QueuedAlert(partition, offset, publish_time, alert))
        if len(self) > self._receiver.max_queued and (oldest := self._find_oldest()):
            self.complete_alert(oldest, "overflowed")

    def peek_alert(self, now: float) -> QueuedAlert | None:
        """Return the next alert to send, or None, after dropping duplicates and alerts expired at `now`.

        The alert remains queued until it is passed to `complete_alert`.
        """
        while oldest := self._find_oldest():
            if oldest.alert.id in self._completed_ids:  # It was republished after a worker crash.
                self._queues[oldest.partition].popleft()
            elif self._is_expired(oldest.alert, now):
                self.complete_alert(oldest, "expired")
            else:
                break
        return oldest

    def complete_alert(self, queued: QueuedAlert, status: DeliveryStatus) -> None:
        """Remove `queued` from the queue, and report its final `status`."""
        queue = self._queues[queued.partition]
        if not queue or queue[0] is not queued:  # An overflow dropped it while it was in flight.
            return
        queue.popleft()
        self._on_completed(status)
        self._completed_ids[queued.alert.id] = None
        if len(self._completed_ids) > MAX_COMPLETED_IDS:
            self._completed_ids.popitem(last=False)

    def get_committable_offsets(self) -> dict[int, int]:
        """Return the offset in each partition from which a reader would receive every queued alert again."""
        return self._next_offsets | {
            queue[0].partition: queue[0].offset for queue in self._queues.values() if queue
        }

    def clear(self) -> None:
        """Discard the queued alerts and the offsets. The completed ids are kept."""
        self._queues.clear()
        self._next_offsets.clear()

    def _find_oldest(self) -> QueuedAlert | None:
        candidates = (queue[0] for queue in self._queues.values() if queue)
        return min(candidates, key=lambda queued: (queued.publish_time, queued.alert.timestamp), default=None)

    def _is_expired(self, alert: AlertEvent, now: float) -> bool:
        return now - alert.timestamp.timestamp() > self._receiver.max_age
