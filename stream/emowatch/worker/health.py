"""The worker's readiness and liveness state."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from emowatch.observability.metrics import DEPENDENCIES, Metrics

SLOW_RESPONSE_SECONDS = 3.0
LIVENESS_TIMEOUT_SECONDS = 120.0

log = logging.getLogger(__name__)


class DependencyWait(NamedTuple):
    """The dependency that blocks an operation, with the reason that /readyz reports."""

    dependency: str
    reason: str


class HealthTracker:
    """Tracks the dependency waits and the progress of named operations, and exports waits to `metrics`."""

    def __init__(self, metrics: Metrics, clock: Callable[[], float] = time.monotonic) -> None:
        self._metrics = metrics
        self._clock = clock
        self._waits: dict[str, DependencyWait] = {}
        self._progress_times: dict[str, float] = {}
        self._last_wait_time = clock()
        self.is_group_member = False

    @contextmanager
    def report_slow_response(self, operation_name: str, dependency: str, reason: str) -> Iterator[None]:
        """Call `begin_wait` if the block runs longer than `SLOW_RESPONSE_SECONDS`.

        `operation_name`, `dependency` and `reason` are its arguments. A request to an unresponsive server can
        block for a long time before it raises an exception.
        """

        def on_timeout() -> None:
            if operation_name not in self._waits:
                self.begin_wait(operation_name, dependency, reason)

        timer = asyncio.get_running_loop().call_later(SLOW_RESPONSE_SECONDS, on_timeout)
        try:
            yield
        finally:
            timer.cancel()
            self.end_wait(operation_name)

    def record_failure(self, operation_name: str, dependency: str, reason: str) -> None:
        """Count a failed call to `dependency`, and mark `operation_name` as waiting because of `reason`."""
        self._metrics.dependency_errors.labels(dependency).inc()
        self.begin_wait(operation_name, dependency, reason)

    def begin_wait(self, operation_name: str, dependency: str, reason: str) -> None:
        """Mark `operation_name` as waiting for `dependency` because of `reason`."""
        if not self._is_waiting_for(dependency):
            log.warning("Waiting for %s: %s", dependency, reason)
        self._waits[operation_name] = DependencyWait(dependency, reason)
        self._update_gauges()

    def end_wait(self, operation_name: str) -> None:
        """Clear the wait of `operation_name`, if it has one."""
        if wait := self._waits.pop(operation_name, None):
            self._last_wait_time = self._clock()
            self._update_gauges()
            if not self._is_waiting_for(wait.dependency):
                log.info("No longer waiting for %s", wait.dependency)

    def get_readiness_failures(self) -> dict[str, str]:
        """Return the reason for each dependency that the worker waits for. An empty result means ready."""
        return dict(self._waits.values()) or ({} if self.is_group_member else {"kafka": "joining the group"})

    def get_seconds_since_outage(self) -> float:
        """Return the seconds since startup or since the last wait ended, or 0 during a wait."""
        return 0.0 if self._waits else self._clock() - self._last_wait_time

    def record_progress(self, operation_name: str) -> None:
        """Record that `operation_name` completed work or has none. The first call starts its monitoring."""
        self._progress_times[operation_name] = self._clock()

    def list_stalled_operations(self) -> list[str]:
        """Return the operations with no progress for `LIVENESS_TIMEOUT_SECONDS`.

        The list is empty if there was an outage in that period, because a restart does not end an outage.
        """
        if self.get_seconds_since_outage() < LIVENESS_TIMEOUT_SECONDS:
            return []
        return [
            operation_name
            for operation_name, progress_time in self._progress_times.items()
            if self._clock() - progress_time >= LIVENESS_TIMEOUT_SECONDS
        ]

    def _is_waiting_for(self, dependency: str) -> bool:
        return any(wait.dependency == dependency for wait in self._waits.values())

    def _update_gauges(self) -> None:
        for dependency in DEPENDENCIES:
            self._metrics.waiting.labels(dependency).set(self._is_waiting_for(dependency))
