"""Broadcasts server-sent events to the clients of the live stream."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from typing import Literal

from pydantic_core import to_json
from sse_starlette import ServerSentEvent

EventType = Literal["turn", "alert", "change", "status"]

MAX_BUFFERED_EVENTS = 20_000
RECONNECT_DELAY_MS = 1000


def _encode_event(event_type: EventType, data: object, retry_ms: int | None = None) -> bytes:
    return ServerSentEvent(to_json(data).decode(), event=event_type, retry=retry_ms, sep="\n").encode()


class _SseSubscriber:
    def __init__(self, event_types: Collection[EventType]) -> None:
        self.event_types = event_types
        self.buffer: list[bytes] = []
        self.data_available = asyncio.Event()
        self.overflowed = False


class SseBroadcaster:
    """Encodes each event once, and buffers it for every subscriber. Use it on one event loop."""

    def __init__(self) -> None:
        self._subscribers: set[_SseSubscriber] = set()

    def has_subscribers(self, event_type: EventType) -> bool:
        """Return whether any client subscribes to `event_type`."""
        return any(event_type in subscriber.event_types for subscriber in self._subscribers)

    def broadcast(self, event_type: EventType, data: object) -> None:
        """Send `data` as JSON to the subscribers of `event_type`, without blocking."""
        subscribers = [subscriber for subscriber in self._subscribers if event_type in subscriber.event_types]
        if not subscribers:
            return
        encoded_event = _encode_event(event_type, data)
        for subscriber in subscribers:
            subscriber.buffer.append(encoded_event)
            subscriber.data_available.set()
            if len(subscriber.buffer) > MAX_BUFFERED_EVENTS:
                # End the stream instead of dropping events, so that the client can detect the gap.
                subscriber.overflowed = True
                self._subscribers.discard(subscriber)

    async def subscribe(
        self, event_types: Collection[EventType], get_status: Callable[[], object]
    ) -> AsyncIterator[bytes]:
        """Yield a `status` event with the result of `get_status`, then every later event of `event_types`."""
        subscriber = _SseSubscriber(event_types)
        self._subscribers.add(subscriber)
        try:
            yield _encode_event("status", get_status(), RECONNECT_DELAY_MS)
            while not subscriber.overflowed:
                await subscriber.data_available.wait()
                subscriber.data_available.clear()
                encoded_events, subscriber.buffer = subscriber.buffer, []
                yield b"".join(encoded_events)
        finally:
            self._subscribers.discard(subscriber)
