"""Erases conversations, and purges their data from the store's files."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from emowatch.errors import StoreUnavailableError
from emowatch.ingest.validation import MAX_CLOCK_SKEW_SECONDS
from emowatch.settings import Settings
from emowatch.stores.interfaces import DashboardStore

PURGE_RETRY_INTERVAL_SECONDS = 2.0


class ConversationEraser:
    """Serves erasure requests. Use it on one event loop."""

    def __init__(
        self,
        settings: Settings,
        store: DashboardStore,
        clock: Callable[[], float],
        sync_index: Callable[[], Awaitable[None]],
    ) -> None:
        """Erase from `store`, and await `sync_index` after each erasure. `clock` returns the Unix time."""
        self._store = store
        self._clock = clock
        self._sync_index = sync_index
        # A queued record's timestamp comes from its producer, whose clock may be ahead.
        self._clock_skew_seconds = MAX_CLOCK_SKEW_SECONDS if settings.kafka or settings.redis else 0
        self._needs_purge = False
        self._purge_lock = asyncio.Lock()

    async def erase_conversation(self, conversation_id: str) -> None:
        """Erase `conversation_id` from the store and the index. Raises `StoreUnavailableError`."""
        cutoff_time = self._clock() + self._clock_skew_seconds
        await asyncio.to_thread(self._store.erase_conversation, conversation_id, cutoff_time)
        self._needs_purge = True
        await self._sync_index()
        await self._purge_if_needed()

    async def run(self) -> None:
        """Retry incomplete purges until cancelled."""
        while True:
            await asyncio.sleep(PURGE_RETRY_INTERVAL_SECONDS)
            with suppress(StoreUnavailableError):
                await self._purge_if_needed()

    async def _purge_if_needed(self) -> None:
        """Purge erased data. A purge rewrites the whole store, so it covers all erasures that precede it."""
        async with self._purge_lock:
            if not self._needs_purge:
                return
            self._needs_purge = succeeded = False
            try:
                succeeded = await asyncio.to_thread(self._store.purge_erased_data)
            finally:
                self._needs_purge |= not succeeded
