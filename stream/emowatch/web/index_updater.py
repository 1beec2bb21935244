"""Synchronizes the conversation index with the store, and broadcasts the changes."""

import asyncio
import logging
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from typing import NamedTuple

from emowatch.errors import StoreError, StoreUnavailableError
from emowatch.stores.interfaces import DashboardStore
from emowatch.web.conversation_index import (
    INDEXED_TURN_COUNT,
    MAX_ENDED_CONVERSATIONS,
    ConversationIndex,
    IndexEntry,
)
from emowatch.web.conversation_view import ConversationView, is_visible
from emowatch.web.sse import SseBroadcaster

POLL_INTERVAL_SECONDS = 0.1
EXPIRY_CHECK_INTERVAL_SECONDS = 30.0
MAX_LAG_SECONDS = 5.0

_PAGE_SIZE = 200

logger = logging.getLogger(__name__)


class _IndexUpdate(NamedTuple):
    """A reloaded conversation. If `view` and `entry` are None, it is removed from the index."""

    conversation_id: str
    view: ConversationView | None = None
    entry: IndexEntry | None = None


class IndexUpdater:
    """Owns `index`, and updates it from the store's change log. Use it on one event loop."""

    def __init__(
        self, store: DashboardStore, broadcaster: SseBroadcaster, clock: Callable[[], float]
    ) -> None:
        """Read from `store` and send events to `broadcaster`. `clock` returns the Unix time."""
        self.index = ConversationIndex()
        self.last_turn_time: float | None = None
        self.is_loaded = False
        """Whether a full load of the store has completed at least once."""
        self._store = store
        self._broadcaster = broadcaster
        self._clock = clock
        self._initial_sequence = sys.maxsize
        """The store's latest sequence number at startup. Alerts up to it are not broadcast."""
        self._cursor = sys.maxsize
        self._latest_sequence = 0
        self._reload_queue: deque[str] = deque()
        self._needs_full_load = True
        self._is_loading = True
        self._last_sync_time = clock()
        self._next_expiry_check_time = 0.0
        self._error_message: str | None = None
        self._requested_sync_count = self._completed_sync_count = 0
        self._update_lock = asyncio.Lock()

    def get_stale_reason(self) -> str | None:
        """Return why the index may differ from the store, or None if it is current."""
        if self._error_message:
            return f"The store can't be read ({self._error_message})."
        if (lag_seconds := self._clock() - self._last_sync_time) > MAX_LAG_SECONDS:
            return f"The dashboard is {lag_seconds:.0f} s behind the store."
        return "Conversations are still being loaded." if self._is_loading else None

    async def sync_index(self) -> None:
        """Apply all changes that the store has now. Writers await this, so that readers need not wait."""
        self._requested_sync_count = sync_number = self._requested_sync_count + 1
        with suppress(StoreUnavailableError):  # The caller's write succeeded, and `run` reports the outage.
            async with self._update_lock:
                # Under sustained load the log has no end, so stop at the first latest sequence number read.
                target_sequence = sys.maxsize
                while self._completed_sync_count < sync_number and await self._apply_change_page():
                    target_sequence = min(target_sequence, self._latest_sequence)
                    if self._cursor >= target_sequence:
                        break

    async def run(self) -> None:
        """Poll the store until cancelled. After a store outage, reload the whole index."""
        while True:
            try:
                has_more = await self._poll_store()
            except StoreUnavailableError as error:
                if not self._error_message:
                    logger.warning("Waiting for the store: %s", error)
                # Redis may restart without its latest writes, and then reuse their sequence numbers.
                self._error_message, self._needs_full_load = str(error), True
                await asyncio.sleep(1)
                continue
            self._error_message = None
            if not has_more:
                await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _poll_store(self) -> bool:
        """Apply one page of changes and one page of the reload queue. Return whether either may have more."""
        async with self._update_lock:
            has_more_changes = await self._apply_change_page()
            if (now := self._clock()) >= self._next_expiry_check_time:
                self._next_expiry_check_time = now + EXPIRY_CHECK_INTERVAL_SECONDS
                self._reload_queue += [
                    conversation_id
                    for conversation_id, entry in self.index.entries.items()
                    if entry.expiry_time <= now
                ]
            if conversation_ids := list(islice(self._reload_queue, _PAGE_SIZE)):
                updates = await asyncio.to_thread(self._load_updates, conversation_ids)
                self._apply_updates(updates, broadcast_turns=False)
                for _ in conversation_ids:
                    self._reload_queue.popleft()
            self._is_loading &= bool(self._reload_queue)
            self.is_loaded |= not self._is_loading
            return has_more_changes or bool(self._reload_queue)

    async def _apply_change_page(self) -> bool:
        """Apply one page of the change log. Return whether there may be more."""
        if self._needs_full_load:
            await self._start_full_load()
        sync_count, request_time = self._requested_sync_count, self._clock()
        page = await asyncio.to_thread(self._store.list_changed_conversations, self._cursor, _PAGE_SIZE)
        self._latest_sequence = page.latest_sequence
        if page.latest_sequence < self._cursor:
            logger.warning(
                "The store has lost data: its latest sequence number fell from %d to %d. Reloading the index",
                self._cursor,
                page.latest_sequence,
            )
            self._needs_full_load = True
            return True
        if page.changes:
            conversation_ids = [conversation_id for _, conversation_id in page.changes]
            updates = await asyncio.to_thread(self._load_updates, conversation_ids)
            self._apply_updates(updates, broadcast_turns=True)
            self._cursor = page.changes[-1][0]
        if len(page.changes) == _PAGE_SIZE:
            return True
        self._last_sync_time, self._completed_sync_count = request_time, sync_count
        return False

    async def _start_full_load(self) -> None:
        """Queue every conversation that belongs in the index, or is in it now, for reloading."""
        latest_sequence, conversation_ids = await asyncio.to_thread(self._list_conversations_to_index)
        self._initial_sequence = min(self._initial_sequence, latest_sequence)
        self._cursor = min(self._cursor, latest_sequence)
        self._reload_queue = deque(dict.fromkeys([*conversation_ids, *self.index.entries]))
        self._needs_full_load, self._is_loading = False, True

    def _list_conversations_to_index(self) -> tuple[int, list[str]]:
        """Return the latest sequence number, and the ids of open, alerted and recent conversations."""
        alert_page = self._store.list_alerted_conversations(0)
        alerted_ids = [conversation_id for _, conversation_id in alert_page.changes]
        open_ids = self._store.list_idle_conversations(float("inf"), 0, sys.maxsize)
        recent_ids = self._store.list_recent_conversations(len(open_ids) + MAX_ENDED_CONVERSATIONS)
        return alert_page.latest_sequence, [
            *reversed(open_ids),
            *reversed(alerted_ids),
            *reversed(recent_ids),
        ]

    def _load_updates(self, conversation_ids: list[str]) -> list[_IndexUpdate]:
        updates, now = [], self._clock()
        snapshots = self._store.load_snapshots(conversation_ids, INDEXED_TURN_COUNT)
        for conversation_id, snapshot in snapshots.items():
            try:
                view = ConversationView(conversation_id, snapshot) if is_visible(snapshot, now) else None
            except StoreError as error:
                logger.error("Conversation %r is omitted from the index: %s", conversation_id, error)
                view = None
            updates.append(_IndexUpdate(conversation_id, view, IndexEntry.from_view(view) if view else None))
        return updates

    def _apply_updates(self, updates: list[_IndexUpdate], *, broadcast_turns: bool) -> None:
        for conversation_id, view, entry in updates:
            if view:
                self.last_turn_time = max(self.last_turn_time or 0, view.state.arrival_time)
                old_entry = self.index.entries.get(conversation_id)
                if broadcast_turns and self._broadcaster.has_subscribers("turn"):
                    self._broadcast_new_turns(view, old_entry)
                self._broadcast_new_alerts(view, old_entry)
            self.index.set_entry(conversation_id, entry)
        conversation_ids = [update.conversation_id for update in updates]
        self._broadcaster.broadcast("change", {"conversation_ids": conversation_ids})

    def _broadcast_new_turns(self, view: ConversationView, old_entry: IndexEntry | None) -> None:
        turn_keys = [(turn.position, turn.timestamp.timestamp()) for turn in view.entries]
        if old_entry and old_entry.last_turn_key in turn_keys:
            new_turns = view.entries[turn_keys.index(old_entry.last_turn_key) + 1 :]
        else:
            new_turns = view.get_current_entries()
        for turn in new_turns:
            fields = asdict(view.build_turn(turn, []))
            del fields["text"], fields["evidence_for"]
            self._broadcaster.broadcast(
                "turn", {"conversation_id": view.conversation_id, "tags": view.tags} | fields
            )

    def _broadcast_new_alerts(self, view: ConversationView, old_entry: IndexEntry | None) -> None:
        last_sequence = max(old_entry.last_alert_sequence if old_entry else 0, self._initial_sequence)
        for sequence, stored_alert in view.alert_log:
            if sequence > last_sequence:
                self._broadcaster.broadcast("alert", stored_alert.event)
