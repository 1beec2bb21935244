"""The monitor, which converts turns into events. Every deployment mode uses it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self

from emowatch.domain.events import Event
from emowatch.domain.records import IdleTimeoutRecord, Record
from emowatch.domain.turns import Turn
from emowatch.errors import (
    EngineUnavailableError,
    ModelChangedError,
    StoreUnavailableError,
    VersionConflictError,
)
from emowatch.ingest.validation import accept_turn
from emowatch.limits import MAX_STORED_TURNS
from emowatch.model.engine import InferenceEngine
from emowatch.model.factory import open_engine
from emowatch.monitor.alert_log import attach_alerts
from emowatch.monitor.batch import BatchProcessor
from emowatch.monitor.conversation import ScoringConfig
from emowatch.monitor.deduplication import attach_keys, collect_keys, drop_erased_records
from emowatch.monitor.inference import InferenceExecutor
from emowatch.monitor.results import BatchResult
from emowatch.monitor.state import ConversationState, TranscriptEntry
from emowatch.monitor.trend_counts import compute_daily_counts
from emowatch.rules.loader import ReloadingRuleSet
from emowatch.settings import Settings
from emowatch.stores import open_store
from emowatch.stores.interfaces import ConversationStore

_MAX_ATTEMPTS = 10
_PAGE_SIZE = 500
_EXPIRY_INTERVAL_SECONDS = 10.0

log = logging.getLogger(__name__)


class Monitor:
    """Scores conversations turn by turn. It is thread-safe.

    If neither Redis nor a data directory is configured, conversations are kept in a temporary store, which
    is deleted when the monitor is closed.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        store: ConversationStore | None = None,
        engine: InferenceEngine | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Load the rules, and open the engine and the store. Their servers need not be reachable yet.

        `settings` defaults to the environment's. `store` and `engine` replace those that the settings
        select, and `clock` returns the Unix time.

        Raises:
            RulesError, ModelError, StoreError: The configuration is invalid.
        """
        self.settings = settings or Settings()
        self.rules = ReloadingRuleSet(self.settings.rules)
        self.engine = engine or open_engine(self.settings)
        with suppress(EngineUnavailableError):
            self.rules.get_rules(self.engine.manifest)
        self.store = store or open_store(self.settings, durable=False)
        self._clock = clock
        self._next_expiry_time = 0.0
        self._lock = threading.Lock()

    def observe(self, turns: Turn | Mapping[str, Any] | Iterable[Turn | Mapping[str, Any]]) -> list[Event]:
        """Score `turns`, which may belong to any conversations, and return their events in the same order.

        A duplicate turn produces no events. A rejected turn produces none either, and is logged.

        Raises:
            ValueError: One of `turns` is invalid. No turn is scored.
        """
        raw_turns: Iterable[Any] = [turns] if isinstance(turns, Turn | Mapping) else turns
        valid_turns = [Turn.model_validate(turn) for turn in raw_turns]
        with self._lock:
            now, redact = self._clock(), self.settings.redact
            result = self.save_batch(
                [accept_turn(turn, received_time=now, redaction_enabled=redact) for turn in valid_turns]
            )
        for rejection in result.rejected:
            log.warning(
                "A turn of conversation %r was not scored: %s",
                rejection.turn.conversation_id,
                rejection.reason,
            )
        return result.events

    def save_batch(self, records: Sequence[Record], *, use_outbox: bool = False) -> BatchResult:
        """Score `records`, save their effects in one atomic write, and return the results.

        If `use_outbox` is false, the result holds the only copy of the events, and the input may be
        acknowledged at once. If it is true, the events are saved too: the caller publishes the result's
        `outbox_events`, calls `mark_published`, and only then acknowledges the input.

        After an outage or a crash at any step, pass the same records again, in batches of any size. No turn
        is lost or counted twice.

        Raises:
            StoreUnavailableError, EngineUnavailableError: A dependency is unavailable; retry the call.
            StoreError, RulesError: The configuration is invalid.
        """
        if not records:
            return BatchResult()
        self.delete_expired()
        executor = InferenceExecutor(self.engine)
        keyed_records = attach_keys(records)
        conflict_count = 0
        for _ in range(_MAX_ATTEMPTS):
            manifest = self.engine.manifest
            scoring = ScoringConfig(manifest, self.rules.get_rules(manifest), self.settings.track_slots)
            now = self._clock()
            try:
                # 1. Load each conversation's state, with its unpublished events.
                conversations = self.store.load_conversations(collect_keys(keyed_records))
                # 2. Drop the records that predate an erasure, and those that were already applied.
                remaining_records = drop_erased_records(keyed_records, conversations)
                batch = BatchProcessor(remaining_records, conversations, scoring, now)
                # 3. Run inference, and apply the results.
                batch.run_inference(executor, self.store.load_transcripts)
                # 4. Save the state and the new events in one atomic write, with a version check.
                result = batch.build_result(use_outbox=use_outbox)
                self._save_updates(batch, result, now, use_outbox=use_outbox)
            except VersionConflictError:
                conflict_count += 1
            except ModelChangedError:
                log.info("The model changed from %s. Conversation memory is rebuilt on demand", manifest.id)
            else:
                result.inference_timings, result.conflict_count = executor.timings, conflict_count
                return result
        if conflict_count:
            raise StoreUnavailableError(
                f"save failed with {conflict_count} version conflicts in {_MAX_ATTEMPTS} attempts"
            )
        raise EngineUnavailableError(f"the model changed during each of {_MAX_ATTEMPTS} attempts")

    def mark_published(self, result: BatchResult) -> None:
        """Clear the outbox of `result`, once the broker has acknowledged all its `outbox_events`.

        A conversation that another batch has saved in the meantime keeps its outbox. The call is idempotent.

        Raises:
            StoreUnavailableError: The store is unavailable; retry the call.
        """
        # 5. The caller has published the events: clear them. 6. The caller then acknowledges the input.
        if result.outbox_versions:
            self.store.mark_published(result.outbox_versions)

    def iter_idle_timeouts(self, seconds: float | None = None) -> Iterator[IdleTimeoutRecord]:
        """Yield a record for each open conversation that has been idle for `seconds`.

        `seconds` defaults to the `silence` setting. A record takes effect only when it is passed to
        `save_batch`: at most once, and not at all if a turn arrives first. The store is read lazily, so
        conversations may be skipped while others are being ended; the next call yields them.

        Raises:
            StoreUnavailableError: The store is unavailable.
        """
        self.delete_expired()
        cutoff_time = self._clock() - (self.settings.silence if seconds is None else seconds)
        offset = 0
        while page := self.store.list_idle_conversations(cutoff_time, offset, _PAGE_SIZE):
            offset += len(page)
            for conversation_id, loaded in self.store.load_conversations(dict.fromkeys(page, ())).items():
                state = ConversationState.from_json(loaded.state) if loaded.state else ConversationState()
                if state.turn_count and state.arrival_time <= cutoff_time:
                    yield IdleTimeoutRecord(conversation_id=conversation_id, position=state.position)

    def end_idle_conversations(self, seconds: float | None = None) -> Iterator[BatchResult]:
        """Apply `iter_idle_timeouts(seconds)` directly, without a topic, and yield each page's result."""
        while page := list(islice(self.iter_idle_timeouts(seconds), _PAGE_SIZE)):
            yield self.save_batch(page)

    def end_silent(self, seconds: float | None = None) -> list[Event]:
        """End the conversations that have been idle for `seconds`, and return their final events.

        `seconds` defaults to the `silence` setting. With 0, every open conversation ends.
        """
        with self._lock:
            return [event for result in self.end_idle_conversations(seconds) for event in result.events]

    def transcript(self, conversation_id: str, last: int = MAX_STORED_TURNS) -> list[TranscriptEntry]:
        """Return the `last` turns of the conversation `conversation_id`, redacted, in timestamp order."""
        bodies = self.store.load_transcripts([conversation_id], last)[conversation_id]
        return sorted(map(TranscriptEntry.from_json, bodies), key=lambda entry: entry.timestamp)

    def delete_expired(self) -> None:
        """Delete a page of expired conversations, unless all of them were deleted in the last few seconds.

        `save_batch` and `iter_idle_timeouts` call this.
        """
        now = self._clock()
        # One page per call bounds a batch's latency. After a full page, the next call continues.
        if now >= self._next_expiry_time and self.store.delete_expired(now, _PAGE_SIZE) < _PAGE_SIZE:
            self._next_expiry_time = now + _EXPIRY_INTERVAL_SECONDS

    def close(self) -> None:
        """Close the store."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _save_updates(
        self, batch: BatchProcessor, result: BatchResult, now: float, *, use_outbox: bool
    ) -> None:
        settings = self.settings
        if not (updates := batch.build_updates(settings.retention, use_outbox=use_outbox)):
            return
        if self.store.durable:
            updates = attach_alerts(
                updates, result.applied, now, settings.alert_retention, published=use_outbox
            )
            self.store.save_conversations(updates, compute_daily_counts(result.events, settings.trend_tags))
        else:
            self.store.save_conversations(updates)
