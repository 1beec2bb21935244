"""The partitions that a worker owns between two rebalances."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from aiokafka import TopicPartition

from emowatch.worker.offsets import OffsetTracker

T = TypeVar("T")


class PartitionsRevokedError(Exception):
    """The partitions were revoked. Their next owner consumes the unacknowledged records again."""


class Assignment:
    """The partitions, offsets and in-flight batches of one consumer group generation.

    A batch belongs to the assignment that fetched it, so it cannot acknowledge a later assignment's records.
    """

    def __init__(self) -> None:
        self.partitions: list[TopicPartition] = []
        self.offsets = OffsetTracker()
        self.assigned = asyncio.Event()
        self.is_closing = False
        self._in_flight_batches: set[asyncio.Future[None]] = set()
        self._revoked: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def is_active(self) -> bool:
        """Whether a new batch may start."""
        return self.assigned.is_set() and not self.is_closing

    @contextmanager
    def track_batch(self) -> Iterator[None]:
        """Register the block as a batch that `revoke` waits for, and suppress `PartitionsRevokedError`."""
        completion_future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._in_flight_batches.add(completion_future)
        try:
            yield
        except PartitionsRevokedError:
            pass
        finally:
            self._in_flight_batches.remove(completion_future)
            completion_future.set_result(None)

    async def run_until_revoked(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` and return its result.

        Raises:
            PartitionsRevokedError: The partitions were revoked first, and `coroutine` was cancelled.
        """
        task = asyncio.create_task(coroutine)
        try:
            if not self._revoked.done():
                futures: list[asyncio.Future[Any]] = [task, self._revoked]
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            raise PartitionsRevokedError
        finally:
            task.cancel()

    async def revoke(self, grace_seconds: float) -> None:
        """Start no new batch, wait up to `grace_seconds` for the in-flight batches, and then cancel them."""
        self.is_closing = True
        if self._in_flight_batches and not self._revoked.done():
            await asyncio.wait(set(self._in_flight_batches), timeout=grace_seconds)
        if not self._revoked.done():
            self._revoked.set_result(None)
