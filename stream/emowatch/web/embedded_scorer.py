"""Scores turns in the server process when Kafka is not configured."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, takewhile

from emowatch.domain.records import Record, flatten_llm_calls, iter_speakers
from emowatch.errors import EngineUnavailableError, StoreUnavailableError
from emowatch.monitor.core import Monitor
from emowatch.monitor.results import BatchResult
from emowatch.observability.metrics import Metrics
from emowatch.stores.interfaces import WORKERS_BOOKMARK, DashboardStore
from emowatch.web.responses import TurnRejection
from emowatch.web.turn_sink import SubmitResult

MAX_MERGED_TURNS = 256
"""Waiting requests are merged into one batch up to this estimated cost."""
CHARACTERS_PER_TURN = 200
"""In a cost estimate, a text counts as one more turn for each this many characters."""
MAINTENANCE_INTERVAL_SECONDS = 5.0
ERROR_DISPLAY_SECONDS = 30.0
"""The status reports a failed batch for this long, or until a batch succeeds."""
STARTUP_GRACE_SECONDS = 60.0
"""The idle timeout is suspended for this long after startup, so that producers can retry failed requests."""

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _ScoringRequest:
    records: Sequence[Record]
    result: BatchResult | Exception | None = None


def _estimate_cost(request: _ScoringRequest) -> int:
    """Return the approximate cost of scoring `request`, in turns."""
    return sum(
        1 + len(record.text) // CHARACTERS_PER_TURN if record.kind == "turn" else 1
        for record in flatten_llm_calls(request.records)
    )


class EmbeddedScorer:
    """A `TurnSink` that runs a `Monitor` in this process, and merges concurrent requests into batches."""

    requires_record_id = False

    def __init__(
        self,
        monitor: Monitor,
        store: DashboardStore,
        metrics: Metrics,
        clock: Callable[[], float],
        sync_index: Callable[[], Awaitable[None]],
    ) -> None:
        """Score with `monitor`, which writes to `store`. `submit` awaits `sync_index` after each write."""
        self.monitor = monitor
        self._store = store
        self._metrics = metrics
        self._clock = clock
        self._sync_index = sync_index
        self._grace_deadline = clock() + min(STARTUP_GRACE_SECONDS, monitor.settings.silence)
        self._monitor_lock = threading.Lock()
        self._request_lock = asyncio.Lock()
        self._pending_requests: list[_ScoringRequest] = []
        self._error_message: str | None = None
        self._error_time = 0.0

    def get_stale_reason(self) -> str | None:
        """See `TurnSink.get_stale_reason`."""
        return self._error_message if self._clock() - self._error_time < ERROR_DISPLAY_SECONDS else None

    async def submit(self, records: Sequence[Record]) -> SubmitResult:
        """Score `records`, and return a `ScoredResponse` body with status 200. See `TurnSink.submit`."""
        self._metrics.count_input((), iter_speakers(records))
        result = await self.score_records(records)
        await self._sync_index()
        body: dict[str, object] = {"events": result.events}
        if result.rejected:
            body["rejected"] = [
                TurnRejection(turn.conversation_id, turn.turn_id, reason)
                for turn, _, reason in result.rejected
            ]
        return SubmitResult(200, body)

    async def score_records(self, records: Sequence[Record]) -> BatchResult:
        """Score and save `records`, and return their result. The monitor's exceptions propagate."""
        self._pending_requests.append(request := _ScoringRequest(records))
        try:
            # Requests wait on the event loop. In threads they would exhaust the pool that store reads use.
            async with self._request_lock:
                if request.result is None:
                    await asyncio.to_thread(self._score_next_batch, self._pending_requests[:MAX_MERGED_TURNS])
        finally:
            self._pending_requests.remove(request)
        if isinstance(request.result, Exception):
            raise request.result
        assert request.result is not None
        return request.result

    def _score_next_batch(self, requests: list[_ScoringRequest]) -> None:
        """Score the first unscored of `requests` with the following ones that fit, as batching is cheaper."""
        with self._monitor_lock:
            requests = [request for request in requests if request.result is None]
            cumulative_costs = accumulate(map(_estimate_cost, requests))
            request_count = len(list(takewhile(lambda cost: cost <= MAX_MERGED_TURNS, cumulative_costs)))
            self._complete_requests(requests[: max(1, request_count)])

    def _complete_requests(self, requests: list[_ScoringRequest]) -> None:
        """Score `requests` as one batch, and set the `result` of each."""
        records = [record for request in requests for record in request.records]
        start_time = time.monotonic()
        try:
            batch_result = self._save_records(records)
        except Exception as error:
            # In an outage the batch may have been saved, so only the clients may retry their requests.
            is_outage = isinstance(error, EngineUnavailableError | StoreUnavailableError)
            for request in requests:
                if is_outage or len(requests) == 1:
                    request.result = error
                else:  # Retry separately, so that one corrupt conversation fails only its own request.
                    self._complete_requests([request])
            return
        results = batch_result.split_by_group([request.records for request in requests])
        for request, result in zip(requests, results, strict=True):
            request.result = result
        elapsed_seconds = time.monotonic() - start_time
        self._metrics.count_events(batch_result.events)
        self._metrics.record_batch(batch_result, len(records), lambda _: elapsed_seconds)
        self._metrics.dead_letters.labels("monitor").inc(len(batch_result.rejected))

    def _save_records(self, records: Sequence[Record]) -> BatchResult:
        try:
            result = self.monitor.save_batch(records)
        except EngineUnavailableError as error:
            self._report_outage("model", f"New turns are rejected: the model is unavailable ({error}).")
            raise
        except StoreUnavailableError as error:
            self._report_outage("store", f"New turns are rejected: the store can't be written ({error}).")
            raise
        self._error_message = None
        return result

    async def run(self) -> None:
        """Call `run_maintenance` periodically until cancelled."""
        while True:
            with suppress(StoreUnavailableError, EngineUnavailableError):
                await asyncio.to_thread(self.run_maintenance)
            await asyncio.sleep(min(MAINTENANCE_INTERVAL_SECONDS, self.monitor.settings.silence))

    def run_maintenance(self) -> None:
        """Delete expired data, update the rule and model metrics, and end idle conversations. It blocks."""
        monitor = self.monitor
        with self._monitor_lock:
            monitor.delete_expired()
            self._metrics.record_model_and_rules(monitor)
        # If workers share the store, they end idle conversations: events created here would not reach Kafka.
        if self._clock() < self._grace_deadline or self._store.get_bookmark(WORKERS_BOOKMARK) is not None:
            return
        results = monitor.end_idle_conversations()
        while True:
            with self._monitor_lock:
                if (result := next(results, None)) is None:
                    return
            self._metrics.count_events(result.events)

    def _report_outage(self, dependency: str, message: str) -> None:
        self._metrics.dependency_errors.labels(dependency).inc()
        if not self._error_message:
            logger.warning(message)
        self._error_message, self._error_time = message, self._clock()
