"""The dashboard's operations on the SQLite store."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence

from emowatch.errors import VersionConflictError
from emowatch.stores.interfaces import SECONDS_PER_DAY, ChangePage, ConversationSnapshot, DailyCounts
from emowatch.stores.sqlite import (
    SqliteStore,
    add_counts,
    allocate_sequence_numbers,
    get_erasure_time,
    load_transcript,
    translate_errors,
)
from emowatch.stores.sqlite_schema import EXPIRING_TABLES


class SqliteDashboardStore(SqliteStore):
    """Implements `DashboardStore`, which documents the methods, on SQLite."""

    def list_changed_conversations(self, after_sequence: int, limit: int) -> ChangePage:
        """Return up to `limit` conversations changed after `after_sequence`."""
        query = "SELECT changed, id FROM conversations WHERE changed > ? ORDER BY changed LIMIT ?"
        return self._read_change_page(query, after_sequence, limit)

    def list_alerted_conversations(self, after_sequence: int) -> ChangePage:
        """Return every conversation with an alert after `after_sequence`."""
        query = """SELECT max(changed), conversation FROM alerts INDEXED BY alerts_by_change
            WHERE changed > ? GROUP BY conversation ORDER BY 1"""
        return self._read_change_page(query, after_sequence)

    def list_recent_conversations(self, limit: int) -> list[str]:
        """Return the ids of the `limit` most recently changed conversations, newest first."""
        return self._select_column("SELECT id FROM conversations ORDER BY changed DESC LIMIT ?", limit)

    def load_snapshots(
        self, conversation_ids: Sequence[str], entry_limit: int
    ) -> dict[str, ConversationSnapshot]:
        """Load each of `conversation_ids`, with its last `entry_limit` entries, in one transaction."""
        with self._begin_transaction(write=False) as db:
            return {
                conversation_id: _load_snapshot(db, conversation_id, entry_limit)
                for conversation_id in conversation_ids
            }

    def append_review(
        self,
        conversation_id: str,
        snapshot: ConversationSnapshot,
        review: bytes,
        counts: Sequence[DailyCounts],
    ) -> None:
        """Append `review` and add `counts`, or raise `VersionConflictError` if `snapshot` is stale."""
        with self._begin_transaction(write=True) as db:
            current = _load_snapshot(db, conversation_id, 0)
            review_count = len(current.reviews)
            if (
                not current.alerts
                or current.erasure_time != snapshot.erasure_time
                or review_count != len(snapshot.reviews)
            ):
                raise VersionConflictError
            db.execute("INSERT INTO reviews VALUES (?, ?, ?)", (conversation_id, review_count, review))
            add_counts(db, counts)
            _record_change(db, conversation_id)

    def set_correction(
        self, conversation_id: str, snapshot: ConversationSnapshot, key: str, correction: bytes | None
    ) -> None:
        """Set or delete the `correction` under `key`, or raise `VersionConflictError` after an erasure."""
        with self._begin_transaction(write=True) as db:
            if get_erasure_time(db, conversation_id) != snapshot.erasure_time:
                raise VersionConflictError
            db.execute("DELETE FROM corrections WHERE conversation = ? AND key = ?", (conversation_id, key))
            if correction:
                db.execute("INSERT INTO corrections VALUES (?, ?, ?)", (conversation_id, key, correction))
            _record_change(db, conversation_id)

    def list_corrected_conversations(self) -> list[str]:
        """Return the sorted ids of the conversations that have corrections."""
        return self._select_column("SELECT DISTINCT conversation FROM corrections ORDER BY 1")

    def load_daily_counts(self, days: range, tag: str) -> list[DailyCounts]:
        """Return the counts for each of `days` and each value of `tag`."""
        amounts: defaultdict[tuple[int, str], dict[str, int]] = defaultdict(dict)
        query = "SELECT value, measure, amount FROM counts WHERE day = ? AND tag = ?"
        with self._begin_transaction(write=False) as db:
            for day in days:
                for value, measure, amount in db.execute(query, (day, tag)):
                    amounts[day, value][measure] = amount
        return [DailyCounts(day, tag, value, amounts[day, value]) for day, value in sorted(amounts)]

    def list_counted_tags(self, days: range) -> list[str]:
        """Return the sorted tags that have counts on any of `days`."""
        query = "SELECT DISTINCT tag FROM counted WHERE day >= ? AND day < ? ORDER BY 1"
        return self._select_column(query, days.start, days.stop)

    def erase_conversation(self, conversation_id: str, erasure_time: float) -> None:
        """Delete all data of `conversation_id`, and record `erasure_time`."""
        with self._begin_transaction(write=True) as db:
            for table in (*EXPIRING_TABLES, "corrections"):
                db.execute(f"DELETE FROM {table} WHERE conversation = ?", (conversation_id,))
            row = db.execute("SELECT version FROM conversations WHERE id = ?", (conversation_id,)).fetchone()
            version = row[0] + 1 if row else 1
            # A tombstone remains for one day, to hold the sequence number and the incremented version.
            db.execute(
                "INSERT OR REPLACE INTO conversations VALUES (?, ?, ?, 0, 0, ?, x'', x'', x'')",
                (conversation_id, version, allocate_sequence_numbers(db, 1), erasure_time + SECONDS_PER_DAY),
            )
            erasure_time = max(erasure_time, get_erasure_time(db, conversation_id))
            db.execute("INSERT OR REPLACE INTO erasures VALUES (?, ?)", (conversation_id, erasure_time))

    def purge_erased_data(self) -> bool:
        """Rewrite the database and truncate its write-ahead log. Return False if a reader blocks that."""
        # `secure_delete` overwrites a deleted row, but not the copies left by earlier page rebalancing.
        with translate_errors(), self._lock:
            self._db.execute("VACUUM")
            is_busy, _, _ = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not is_busy

    def get_bookmark(self, name: str) -> int | None:
        """Return the sequence number of the bookmark `name`, or None if it is not set."""
        with self._begin_transaction(write=False) as db:
            row = db.execute("SELECT number FROM bookmarks WHERE name = ?", (name,)).fetchone()
        return int(row[0]) if row else None

    def set_bookmark(self, name: str, sequence: int) -> None:
        """Set the bookmark `name` to `sequence`."""
        with self._begin_transaction(write=True) as db:
            db.execute("INSERT OR REPLACE INTO bookmarks VALUES (?, ?)", (name, sequence))

    def _read_change_page(self, query: str, *parameters: int) -> ChangePage:
        with self._begin_transaction(write=False) as db:
            (latest_sequence,) = db.execute("SELECT latest FROM sequence").fetchone()
            return ChangePage(latest_sequence, db.execute(query, parameters).fetchall())


def _load_snapshot(db: sqlite3.Connection, conversation_id: str, entry_limit: int) -> ConversationSnapshot:
    def select_rows(query: str) -> sqlite3.Cursor:
        return db.execute(query, (conversation_id,))

    row = select_rows("SELECT head, expires FROM conversations WHERE id = ?").fetchone()
    state, expiry_time = row or (b"", 0.0)
    review_rows = select_rows("SELECT review FROM reviews WHERE conversation = ? ORDER BY place")
    return ConversationSnapshot(
        state,
        expiry_time,
        get_erasure_time(db, conversation_id),
        load_transcript(db, conversation_id, entry_limit),
        select_rows("SELECT changed, alert FROM alerts WHERE conversation = ? ORDER BY place").fetchall(),
        [review for (review,) in review_rows],
        dict(select_rows("SELECT key, correction FROM corrections WHERE conversation = ?")),
    )


def _record_change(db: sqlite3.Connection, conversation_id: str) -> None:
    sequence = allocate_sequence_numbers(db, 1)
    db.execute("UPDATE conversations SET changed = ? WHERE id = ?", (sequence, conversation_id))
