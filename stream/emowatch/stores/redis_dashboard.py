"""The dashboard's operations on the Redis store."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import redis

from emowatch.errors import VersionConflictError
from emowatch.stores import redis_scripts as scripts
from emowatch.stores.interfaces import ChangePage, ConversationSnapshot, DailyCounts
from emowatch.stores.redis import RedisStore, translate_errors

log = logging.getLogger(__name__)


class RedisDashboardStore(RedisStore):
    """Implements `DashboardStore`, which documents the methods, on Redis."""

    def list_changed_conversations(self, after_sequence: int, limit: int) -> ChangePage:
        """Return up to `limit` conversations changed after `after_sequence`."""
        return self._read_change_page("changed", after_sequence, limit)

    def list_alerted_conversations(self, after_sequence: int) -> ChangePage:
        """Return every conversation with an alert after `after_sequence`."""
        return self._read_change_page("alerted", after_sequence, -1)

    def list_recent_conversations(self, limit: int) -> list[str]:
        """Return the ids of the `limit` most recently changed conversations, newest first."""
        return [member.decode() for member in self._run_command("ZRANGE", "changed", 0, limit - 1, "REV")]

    def load_snapshots(
        self, conversation_ids: Sequence[str], entry_limit: int
    ) -> dict[str, ConversationSnapshot]:
        """Load each of `conversation_ids`, with its last `entry_limit` entries, in one script."""
        rows = self._run_script(scripts.LOAD_SNAPSHOTS, entry_limit, *conversation_ids)
        return {
            conversation_id: _parse_snapshot(*row)
            for conversation_id, row in zip(conversation_ids, rows, strict=True)
        }

    def append_review(
        self,
        conversation_id: str,
        snapshot: ConversationSnapshot,
        review: bytes,
        counts: Sequence[DailyCounts],
    ) -> None:
        """Append `review` and add `counts`, or raise `VersionConflictError` if `snapshot` is stale."""
        arguments = (conversation_id, snapshot.erasure_time, len(snapshot.reviews), review)
        if not self._run_script(scripts.APPEND_REVIEW, *arguments, *scripts.build_count_arguments(counts)):
            raise VersionConflictError

    def set_correction(
        self, conversation_id: str, snapshot: ConversationSnapshot, key: str, correction: bytes | None
    ) -> None:
        """Set or delete the `correction` under `key`, or raise `VersionConflictError` after an erasure."""
        arguments = (conversation_id, snapshot.erasure_time, key, correction or b"")
        if not self._run_script(scripts.SET_CORRECTION, *arguments):
            raise VersionConflictError

    def list_corrected_conversations(self) -> list[str]:
        """Return the sorted ids of the conversations that have corrections."""
        return sorted(member.decode() for member in self._run_command("SMEMBERS", "corrected"))

    def load_daily_counts(self, days: range, tag: str) -> list[DailyCounts]:
        """Return the counts for each of `days` and each value of `tag`."""
        amounts: defaultdict[tuple[int, str], dict[str, int]] = defaultdict(dict)
        hashes = self._read_hashes([f"counts:{day}:{tag}" for day in days])
        for day, fields in zip(days, hashes, strict=True):
            for field, amount in fields.items():
                measure, _, value = field.decode().partition("\n")
                if measure:
                    amounts[day, value][measure] = int(amount)
        return [DailyCounts(day, tag, value, amounts[day, value]) for day, value in sorted(amounts)]

    def list_counted_tags(self, days: range) -> list[str]:
        """Return the sorted tags that have counts on any of `days`."""
        hashes = self._read_hashes([f"counted:{day}" for day in days])
        return sorted({tag.decode() for tags in hashes for tag in tags})

    def erase_conversation(self, conversation_id: str, erasure_time: float) -> None:
        """Delete all data of `conversation_id`, and record `erasure_time`."""
        self._run_script(scripts.ERASE_CONVERSATION, conversation_id, erasure_time)

    def purge_erased_data(self) -> bool:
        """Start a rewrite of the append-only file, and return False if one is already in progress.

        That file holds every write until it is rewritten. The next RDB snapshot omits erased data anyway.
        """
        with translate_errors():
            try:
                if self._redis.info("persistence").get("aof_enabled"):
                    self._redis.bgrewriteaof()
            except redis.ResponseError as error:
                if "in progress" in str(error):  # That rewrite started before the erasure.
                    return False
                log.warning("Erased text stays in Redis's append-only file until it is rewritten: %s", error)
        return True

    def get_bookmark(self, name: str) -> int | None:
        """Return the sequence number of the bookmark `name`, or None if it is not set."""
        sequence = self._run_command("HGET", "bookmarks", name)
        return None if sequence is None else int(sequence)

    def set_bookmark(self, name: str, sequence: int) -> None:
        """Set the bookmark `name` to `sequence`."""
        self._run_command("HSET", "bookmarks", name, sequence)

    def _read_change_page(self, index_key: str, after_sequence: int, limit: int) -> ChangePage:
        latest_sequence, reply = self._run_script(scripts.LIST_CHANGES, index_key, after_sequence, limit)
        changes = [(int(float(sequence)), member.decode()) for member, sequence in _iter_pairs(reply)]
        return ChangePage(int(latest_sequence), changes)

    def _run_command(self, command: str, key: str, *arguments: str | int) -> Any:
        with translate_errors():
            return self._redis.execute_command(command, self._prefix + key, *arguments)  # type: ignore[no-untyped-call]

    def _read_hashes(self, keys: list[str]) -> list[dict[bytes, bytes]]:
        with translate_errors(), self._redis.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.hgetall(self._prefix + key)
            return pipeline.execute()


def _parse_snapshot(
    state: bytes | None,
    expiry_time: bytes | None,
    erasure_time: bytes | None,
    entries: list[bytes],
    alerts: list[bytes],
    reviews: list[bytes],
    corrections: list[bytes],
) -> ConversationSnapshot:
    return ConversationSnapshot(
        state or b"",
        float(expiry_time or 0),
        float(erasure_time or 0),
        entries,
        [(int(sequence), alert) for sequence, alert in (item.split(b":", 1) for item in alerts)],
        reviews,
        {key.decode(): correction for key, correction in _iter_pairs(corrections)},
    )


def _iter_pairs(reply: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    return zip(reply[::2], reply[1::2], strict=True)
