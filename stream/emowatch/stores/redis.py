"""The Redis store, which workers share. `redis_scripts` documents its keys.

Each operation is one script, so it is atomic and takes one round trip for a batch of any size.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any, cast

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from emowatch import limits
from emowatch.errors import StoreError, StoreUnavailableError, VersionConflictError
from emowatch.stores import redis_scripts as scripts
from emowatch.stores.interfaces import SECONDS_PER_DAY, ConversationUpdate, DailyCounts, LoadedConversation

_TIMEOUT_SECONDS = 10.0


class RedisStore:
    """Implements `ConversationStore`, which documents the methods, on one primary of Redis 7 or later."""

    durable = True

    def __init__(self, url: str, prefix: str = "emowatch") -> None:
        """Create a client for `url`, without connecting, whose keys start with `prefix` and a colon.

        A `rediss://` URL uses TLS, and takes options such as `?ssl_ca_certs=FILE`.

        Raises:
            StoreError: `url` is invalid.
        """
        self._prefix = f"{prefix}:"
        try:
            self._redis = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),  # The caller retries, and reports the outage.
            )
            self._redis.connection_pool.make_connection()  # This validates the options without connecting.
        except (ValueError, TypeError):
            # Omit the original error, which may contain a password.
            raise StoreError(
                "EMOWATCH_REDIS should be a URL such as redis://host:6379/0, with valid options"
            ) from None
        self._get_script = cache(self._redis.register_script)

    def load_conversations(
        self, keys_by_conversation: Mapping[str, Sequence[bytes]]
    ) -> dict[str, LoadedConversation]:
        """Load each conversation in `keys_by_conversation`, and look up its keys, in one script."""
        arguments: list[Any] = []
        for conversation_id, keys in keys_by_conversation.items():
            arguments += (conversation_id, len(keys), *keys)
        rows = self._run_script(scripts.LOAD_CONVERSATIONS, *arguments)
        return {
            conversation_id: LoadedConversation(
                int(version or 0),
                state or b"",
                memory or b"",
                events or b"",
                frozenset(seen_keys),
                float(erasure_time or 0),
            )
            for conversation_id, (version, state, memory, events, erasure_time, *seen_keys) in zip(
                keys_by_conversation, rows, strict=True
            )
        }

    def save_conversations(
        self, updates: Sequence[ConversationUpdate], counts: Sequence[DailyCounts] = ()
    ) -> None:
        """Apply `updates` and add `counts` in one script, or raise `VersionConflictError`."""
        arguments: list[Any] = [limits.MAX_STORED_TURNS, limits.MAX_STORED_ALERTS, len(updates)]
        for update in updates:
            arguments += (update.conversation_id, update.version)
        for update in updates:
            arguments += (update.arrival_time, update.arrival_time + update.ttl_seconds)
            arguments += (update.state, update.memory, update.unpublished_events, int(update.is_open))
            arguments.append(len(update.transcript_rows))
            for row in update.transcript_rows:
                arguments += row
            arguments.append(len(update.deduplication_keys))
            for key in update.deduplication_keys:
                arguments += key
            arguments += (len(update.alerts), *update.alerts)
        arguments += scripts.build_count_arguments(counts)
        if not self._run_script(scripts.SAVE_CONVERSATIONS, *arguments):
            raise VersionConflictError

    def mark_published(self, versions: Mapping[str, int]) -> None:
        """Clear the unpublished events of each conversation that still has its version in `versions`."""
        self._run_script(scripts.MARK_PUBLISHED, *chain.from_iterable(versions.items()))

    def load_transcripts(self, conversation_ids: Sequence[str], limit: int) -> dict[str, list[bytes]]:
        """Return the last `limit` entries of each of `conversation_ids`, using one pipeline."""
        with translate_errors(), self._redis.pipeline(transaction=False) as pipeline:
            for conversation_id in conversation_ids:
                pipeline.lrange(f"{self._prefix}turns:{conversation_id}", -limit, -1)
            return dict(zip(conversation_ids, pipeline.execute(), strict=True))

    def list_idle_conversations(self, cutoff_time: float, offset: int, limit: int) -> list[str]:
        """Return up to `limit` open conversations with no turn after `cutoff_time`, from `offset`."""
        with translate_errors():
            members = self._redis.zrangebyscore(
                f"{self._prefix}open", "-inf", cutoff_time, start=offset, num=limit
            )
        return [member.decode() for member in cast(list[bytes], members)]

    def delete_expired(self, now: float, limit: int) -> int:
        """Delete up to `limit` conversations that have expired by `now`, and return their number."""
        cutoff_day = int(now // SECONDS_PER_DAY) - limits.TREND_RETENTION_DAYS
        erasure_cutoff_time = now - limits.ERASURE_RETENTION_SECONDS
        return int(self._run_script(scripts.DELETE_EXPIRED, now, limit, cutoff_day, erasure_cutoff_time))

    def ping(self) -> None:
        """Raise `StoreUnavailableError` unless Redis responds."""
        with translate_errors():
            self._redis.ping()

    def close(self) -> None:
        """Close the connections to Redis."""
        self._redis.close()

    def _run_script(self, script: str, *arguments: Any) -> Any:
        with translate_errors():
            return self._get_script(script)(args=[self._prefix, *arguments])


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert every Redis or socket error into `StoreUnavailableError`.

    All of them are retryable: a Redis that is full, is loading, is temporarily a replica, or rejects the
    password can be repaired while the worker retries.
    """
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise StoreUnavailableError(f"Redis: {error}") from error
