"""HTTP delivery of each receiver's queued alerts, one at a time, with retries."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from typing import NamedTuple, get_args

import aiohttp
from prometheus_client import CollectorRegistry, Counter, Gauge

from emowatch.domain.events import AlertEvent
from emowatch.webhooks import payloads
from emowatch.webhooks.config import Receiver, load_webhooks
from emowatch.webhooks.delivery_queue import DeliveryQueue, DeliveryStatus

log = logging.getLogger(__name__)

REQUEST_TIMEOUT_SECONDS = 10.0
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 15.0
MAX_RETRY_AFTER_SECONDS = 300
REJECTION_STATUS_CODES = (400, 413, 422)
"""The HTTP status codes which mean that the payload is invalid."""
MAX_REJECTIONS = 5
"""An alert is dropped after this many rejections, so that it does not block the queue until it expires."""


class WebhookMetrics:
    """The delivery metrics of all receivers, registered in `registry`."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.alerts = Counter(
            "emowatch_webhook_alerts", "Alerts, by their outcome.", ["receiver", "outcome"], registry=registry
        )
        self.failures = Counter(
            "emowatch_webhook_failures", "Failures to read or send.", ["receiver"], registry=registry
        )
        self.queued = Gauge(
            "emowatch_webhook_queued", "Alerts queued for delivery.", ["receiver"], registry=registry
        )


class _DeliveryFailure(NamedTuple):
    reason: str
    is_rejection: bool = False
    retry_after_seconds: float = 0


class WebhookSender:
    """Sends the alerts in `queue` to `receiver`, each with the URL that `build_conversation_url` returns."""

    def __init__(
        self,
        receiver: Receiver,
        build_conversation_url: Callable[[AlertEvent], str | None],
        metrics: WebhookMetrics,
    ) -> None:
        self.receiver = receiver
        self._build_conversation_url = build_conversation_url
        self._status_counters = {
            status: metrics.alerts.labels(receiver.name, status) for status in get_args(DeliveryStatus)
        }
        self.failure_counter = metrics.failures.labels(receiver.name)
        self.queue = DeliveryQueue(receiver, self._record_status)
        metrics.queued.labels(receiver.name).set_function(self.queue.__len__)
        self.queue_updated = asyncio.Event()
        """The caller must set this event after it adds records to `queue`."""
        self.request_lock = asyncio.Lock()
        """This lock is held from the start of a request until its result is recorded in `queue`."""

    async def run(self) -> None:
        """Send alerts until cancelled. Each is retried until it is delivered, rejected or expired."""
        timeout = aiohttp.ClientTimeout(REQUEST_TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            while True:
                await self.queue_updated.wait()
                self.queue_updated.clear()
                await self._drain_queue(session)

    async def _drain_queue(self, session: aiohttp.ClientSession) -> None:
        backoff_seconds, rejection_count, last_failed = INITIAL_BACKOFF_SECONDS, 0, None
        while True:
            async with self.request_lock:
                if (queued := self.queue.peek_alert(time.time())) is None:
                    return
                failure = await self._post_alert(session, queued.alert)
                if failure is None:
                    self.queue.complete_alert(queued, "delivered")
                    backoff_seconds = INITIAL_BACKOFF_SECONDS
                    continue
                self.failure_counter.inc()
                log.warning("Webhook %s failed: %s", self.receiver.name, failure.reason)
                rejection_count = failure.is_rejection + (rejection_count if queued is last_failed else 0)
                last_failed = queued
                if rejection_count == MAX_REJECTIONS:
                    self.queue.complete_alert(queued, "rejected")
            await asyncio.sleep(max(backoff_seconds, failure.retry_after_seconds))
            backoff_seconds = min(backoff_seconds * 2, MAX_BACKOFF_SECONDS)

    async def _post_alert(self, session: aiohttp.ClientSession, alert: AlertEvent) -> _DeliveryFailure | None:
        body = payloads.build_body(self.receiver, alert, self._build_conversation_url(alert))
        headers = payloads.build_headers(self.receiver, alert, body, time.time())
        try:
            # Following a redirect would turn the POST into a GET, which succeeds but delivers nothing.
            async with session.post(
                str(self.receiver.url), data=body, headers=headers, allow_redirects=False
            ) as response:
                if 200 <= response.status < 300:
                    return None
                header = response.headers.get("retry-after", "")
                retry_after_seconds = min(float(header), MAX_RETRY_AFTER_SECONDS) if header.isdecimal() else 0
                return _DeliveryFailure(
                    f"HTTP {response.status}", response.status in REJECTION_STATUS_CODES, retry_after_seconds
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The error's message can contain the URL, and a Slack webhook URL is a secret.
            return _DeliveryFailure(type(error).__name__)

    def _record_status(self, status: DeliveryStatus) -> None:
        self._status_counters[status].inc()
        if status in ("rejected", "expired", "overflowed"):
            log.error("Webhook %s lost an alert: %s", self.receiver.name, status)


def create_senders(webhooks_path: Path | None, registry: CollectorRegistry) -> list[WebhookSender]:
    """Return a sender for each receiver in the file at `webhooks_path`, with its metrics in `registry`.

    Raises:
        YamlError: The file is unreadable or invalid.
    """
    webhooks, metrics = load_webhooks(webhooks_path), WebhookMetrics(registry)
    return [
        WebhookSender(receiver, webhooks.build_conversation_url, metrics) for receiver in webhooks.receivers
    ]


async def run_senders(
    senders: Iterable[WebhookSender], fill_queue: Callable[[WebhookSender], Coroutine[None, None, None]]
) -> None:
    """Run each of `senders` concurrently with its `fill_queue` coroutine, until cancelled.

    It returns immediately if `senders` is empty.
    """
    async with asyncio.TaskGroup() as tasks:
        for sender in senders:
            tasks.create_task(fill_queue(sender))
            tasks.create_task(sender.run())
