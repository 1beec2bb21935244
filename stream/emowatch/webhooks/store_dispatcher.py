"""Webhook delivery without Kafka. The store's alerts are the queue, and each receiver has a bookmark."""

import asyncio
import time
from contextlib import suppress

from prometheus_client import CollectorRegistry

from emowatch.errors import StoreUnavailableError
from emowatch.monitor.alert_log import StoredAlert
from emowatch.settings import Settings
from emowatch.stores.interfaces import DashboardStore
from emowatch.webhooks.sender import WebhookSender, create_senders, run_senders

POLL_INTERVAL_SECONDS = 0.25

_PAGE_SIZE = 500
_PARTITION = 0
"""The store is queued as a single partition, whose offsets are the store's sequence numbers."""


class StoreWebhookDispatcher:
    """Delivers the alerts in `store` to the receivers in `settings.webhooks`, with metrics in `registry`.

    The constructor loads the webhooks file, and raises `YamlError` if it is invalid.
    """

    def __init__(self, settings: Settings, store: DashboardStore, registry: CollectorRegistry) -> None:
        self._senders = create_senders(settings.webhooks, registry)
        self._store = store

    async def run(self) -> None:
        """Deliver alerts until cancelled, retrying during outages. With no receivers, return immediately."""
        await run_senders(self._senders, self._fill_queue)

    async def _fill_queue(self, sender: WebhookSender) -> None:
        """Poll the store for new alerts, add them to the queue of `sender`, and advance its bookmark.

        As with Kafka, a new receiver starts at the earliest alert, and its `max_age` filters out old ones.
        """
        bookmark_name = f"webhook:{sender.receiver.name}"
        read_sequence: int | None = None
        saved_sequence: int | None = None

        async def save_bookmark() -> None:
            nonlocal saved_sequence
            # The offset is the first sequence number still to send, and the bookmark is the last completed.
            offset = sender.queue.get_committable_offsets().get(_PARTITION)
            if offset is not None and offset - 1 != saved_sequence:
                await asyncio.to_thread(self._store.set_bookmark, bookmark_name, offset - 1)
                saved_sequence = offset - 1

        try:
            while True:
                with suppress(StoreUnavailableError):
                    if read_sequence is None:
                        bookmark = await asyncio.to_thread(self._store.get_bookmark, bookmark_name)
                        read_sequence = saved_sequence = bookmark or 0
                    read_sequence, alerts = await asyncio.to_thread(self._load_alerts, read_sequence)
                    for sequence, alert in alerts:
                        # The workers deliver the alerts that they published to Kafka.
                        event = None if alert.published else alert.event
                        sender.queue.add_record(_PARTITION, sequence, alert.arrival_time, event, time.time())
                        sender.queue_updated.set()
                    await save_bookmark()
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        finally:
            with suppress(StoreUnavailableError):
                await save_bookmark()

    def _load_alerts(self, after_sequence: int) -> tuple[int, list[tuple[int, StoredAlert]]]:
        """Return the latest sequence number, and the alerts after `after_sequence` in sequence order."""
        page = self._store.list_alerted_conversations(after_sequence)
        if page.latest_sequence < after_sequence:  # The store lost data and restarted its sequence numbers.
            return 0, []
        conversation_ids = [conversation_id for _, conversation_id in page.changes]
        alerts = [
            (sequence, StoredAlert.from_json(alert_json))
            for start in range(0, len(conversation_ids), _PAGE_SIZE)
            for snapshot in self._store.load_snapshots(
                conversation_ids[start : start + _PAGE_SIZE], 0
            ).values()
            for sequence, alert_json in snapshot.alerts
            if after_sequence < sequence <= page.latest_sequence
        ]
        return page.latest_sequence, sorted(alerts, key=lambda entry: entry[0])
