"""The SQLite store, for embedded use."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from emowatch import limits
from emowatch.errors import StoreError, StoreUnavailableError, VersionConflictError
from emowatch.stores.interfaces import (
    OTHER_TAG_VALUE,
    SECONDS_PER_DAY,
    WORKERS_BOOKMARK,
    ConversationUpdate,
    DailyCounts,
    DeduplicationKey,
    LoadedConversation,
    TranscriptRow,
)
from emowatch.stores.sqlite_schema import EXPIRING_TABLES, FORMAT_VERSION, SCHEMA


class SqliteStore:
    """Implements `ConversationStore`, which documents the methods, on SQLite."""

    def __init__(self, path: Path | None = None) -> None:
        """Open or create the database at `path`, which several processes may share.

        If `path` is None, the database is temporary, and is deleted when it is closed.

        Raises:
            StoreError: The database cannot be opened, or was written by a later release.
        """
        self.durable = path is not None
        self._lock = threading.Lock()
        try:
            if path:
                # Transcripts are private. SQLite gives its journal the same file mode.
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(mode=0o600)
            # The empty name selects a temporary database: a small page cache backed by an unlinked file.
            self._db = sqlite3.connect(path or "", timeout=10, isolation_level=None, check_same_thread=False)
            self._db.execute(f"PRAGMA journal_mode = {'WAL' if path else 'MEMORY'}")
            self._db.execute(f"PRAGMA secure_delete = {'ON' if path else 'OFF'}")
            with self._begin_transaction(write=True) as db:
                stored_version = db.execute("PRAGMA user_version").fetchone()[0]
                for statement in () if stored_version else SCHEMA:
                    db.execute(statement)
        except (OSError, sqlite3.Error, StoreUnavailableError) as error:
            raise StoreError(f"can't open the store {path}: {error}") from error
        if stored_version > FORMAT_VERSION:
            self.close()
            raise StoreError(
                f"{path} has format {stored_version}, and this release reads {FORMAT_VERSION}:"
                " upgrade emowatch"
            )

    def load_conversations(
        self, keys_by_conversation: Mapping[str, Sequence[bytes]]
    ) -> dict[str, LoadedConversation]:
        """Load each conversation in `keys_by_conversation`, and look up its keys, in one transaction."""
        with self._begin_transaction(write=False) as db:
            return {
                conversation_id: _load_conversation(db, conversation_id, keys)
                for conversation_id, keys in keys_by_conversation.items()
            }

    def save_conversations(
        self, updates: Sequence[ConversationUpdate], counts: Sequence[DailyCounts] = ()
    ) -> None:
        """Apply `updates` and add `counts` in one transaction, or raise `VersionConflictError`."""
        with self._begin_transaction(write=True) as db:
            for sequence, update in enumerate(updates, start=allocate_sequence_numbers(db, len(updates))):
                _save_conversation(db, update, sequence)
            add_counts(db, counts)

    def mark_published(self, versions: Mapping[str, int]) -> None:
        """Clear the unpublished events of each conversation that still has its version in `versions`."""
        with self._begin_transaction(write=True) as db:
            db.executemany(
                "UPDATE conversations SET unpublished = x'' WHERE id = ? AND version = ?", versions.items()
            )
            db.execute("INSERT OR IGNORE INTO bookmarks VALUES (?, 0)", (WORKERS_BOOKMARK,))

    def load_transcripts(self, conversation_ids: Sequence[str], limit: int) -> dict[str, list[bytes]]:
        """Return the last `limit` entries of each of `conversation_ids`, in arrival order."""
        with self._begin_transaction(write=False) as db:
            return {
                conversation_id: load_transcript(db, conversation_id, limit)
                for conversation_id in conversation_ids
            }

    def list_idle_conversations(self, cutoff_time: float, offset: int, limit: int) -> list[str]:
        """Return up to `limit` open conversations with no turn after `cutoff_time`, from `offset`."""
        query = (
            "SELECT id FROM conversations WHERE open AND arrived <= ? ORDER BY arrived, id LIMIT ? OFFSET ?"
        )
        return self._select_column(query, cutoff_time, limit, offset)

    def delete_expired(self, now: float, limit: int) -> int:
        """Delete up to `limit` conversations that have expired by `now`, and return their number."""
        with self._begin_transaction(write=True) as db:
            id_rows = db.execute(
                "SELECT id FROM conversations WHERE expires <= ? LIMIT ?", (now, limit)
            ).fetchall()
            for table in EXPIRING_TABLES:
                db.executemany(f"DELETE FROM {table} WHERE conversation = ?", id_rows)
            db.executemany("DELETE FROM conversations WHERE id = ?", id_rows)
            cutoff_day = now // SECONDS_PER_DAY - limits.TREND_RETENTION_DAYS
            for table in ("counts", "counted"):
                db.execute(f"DELETE FROM {table} WHERE day <= ?", (cutoff_day,))
            db.execute("DELETE FROM erasures WHERE until <= ?", (now - limits.ERASURE_RETENTION_SECONDS,))
        return len(id_rows)

    def ping(self) -> None:
        """Raise `StoreUnavailableError` unless a query succeeds."""
        self.list_idle_conversations(0, 0, 1)

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._db.close()

    @contextmanager
    def _begin_transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        with translate_errors(), self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield self._db

    def _select_column(self, query: str, *parameters: float) -> list[str]:
        with self._begin_transaction(write=False) as db:
            return [value for (value,) in db.execute(query, parameters)]


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert operational errors, such as a locked database or a full disk, into `StoreUnavailableError`."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StoreUnavailableError(f"SQLite: {error}") from error


def allocate_sequence_numbers(db: sqlite3.Connection, count: int) -> int:
    """Reserve `count` consecutive sequence numbers in `db`, and return the first."""
    db.execute("UPDATE sequence SET latest = latest + ?", (count,))
    return int(db.execute("SELECT latest FROM sequence").fetchone()[0]) - count + 1


def load_transcript(db: sqlite3.Connection, conversation_id: str, limit: int) -> list[bytes]:
    """Return the last `limit` transcript entries of `conversation_id` in `db`, in arrival order."""
    query = "SELECT entry FROM turns WHERE conversation = ? ORDER BY position DESC LIMIT ?"
    return [entry for (entry,) in db.execute(query, (conversation_id, limit))][::-1]


def get_erasure_time(db: sqlite3.Connection, conversation_id: str) -> float:
    """Return the erasure time of `conversation_id` in `db`, or 0 if it has none."""
    row = db.execute("SELECT until FROM erasures WHERE conversation = ?", (conversation_id,)).fetchone()
    return float(row[0]) if row else 0.0


def add_counts(db: sqlite3.Connection, counts: Sequence[DailyCounts]) -> None:
    """Add `counts` to the daily counts in `db`, within the daily limits on tags and values."""
    for day, tag, value, amounts in counts:
        query = "SELECT 1 FROM counts WHERE day = ? AND tag = ? AND value = ? LIMIT 1"
        if not db.execute(query, (day, tag, value)).fetchone():
            value_counts = dict(db.execute("SELECT tag, value_count FROM counted WHERE day = ?", (day,)))
            if tag and tag not in value_counts and len(value_counts) >= limits.MAX_TREND_TAGS:
                continue
            value_count = value_counts.get(tag, 0)
            if value_count >= limits.MAX_TREND_TAG_VALUES:
                value = OTHER_TAG_VALUE
            elif tag:
                db.execute("INSERT OR REPLACE INTO counted VALUES (?, ?, ?)", (day, tag, value_count + 1))
        db.executemany(
            """INSERT INTO counts VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (day, tag, value, measure) DO UPDATE SET amount = amount + excluded.amount""",
            [(day, tag, value, measure, amount) for measure, amount in amounts.items()],
        )


def _load_conversation(
    db: sqlite3.Connection, conversation_id: str, keys: Sequence[bytes]
) -> LoadedConversation:
    erasure_time = get_erasure_time(db, conversation_id)
    query = "SELECT version, head, memory, unpublished FROM conversations WHERE id = ?"
    if not (row := db.execute(query, (conversation_id,)).fetchone()):
        return LoadedConversation(erasure_time=erasure_time)
    version, state, memory, unpublished_events = row
    query = """SELECT 1 FROM turns WHERE conversation = ?1 AND key = ?2
        UNION ALL SELECT 1 FROM marks WHERE conversation = ?1 AND key = ?2"""
    seen_keys = frozenset(key for key in keys if db.execute(query, (conversation_id, key)).fetchone())
    return LoadedConversation(version, state, memory, unpublished_events, seen_keys, erasure_time)


def _save_conversation(db: sqlite3.Connection, update: ConversationUpdate, sequence: int) -> None:
    conversation_id = update.conversation_id
    row = db.execute("SELECT version, expires FROM conversations WHERE id = ?", (conversation_id,)).fetchone()
    version, expiry_time = row or (0, 0)
    if version != update.version:
        raise VersionConflictError
    expiry_time = max(expiry_time, update.arrival_time + update.ttl_seconds)
    blobs = (update.state, update.memory, update.unpublished_events)
    db.execute(
        "INSERT OR REPLACE INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (conversation_id, version + 1, sequence, update.is_open, update.arrival_time, expiry_time, *blobs),
    )
    if update.transcript_rows:
        _append_transcript_rows(db, conversation_id, update.transcript_rows)
    if update.deduplication_keys:
        _append_deduplication_keys(db, conversation_id, update.deduplication_keys)
    if update.alerts:
        _append_alerts(db, conversation_id, sequence, update.alerts)


def _append_transcript_rows(
    db: sqlite3.Connection, conversation_id: str, rows: Sequence[TranscriptRow]
) -> None:
    db.executemany(
        "INSERT INTO turns VALUES (?, ?, ?, ?)",
        [(conversation_id, row.position, row.key or None, row.entry) for row in rows],
    )
    if (cutoff := rows[-1].position - limits.MAX_STORED_TURNS) > 0:
        db.execute("DELETE FROM turns WHERE conversation = ? AND position <= ?", (conversation_id, cutoff))


def _append_deduplication_keys(
    db: sqlite3.Connection, conversation_id: str, keys: Sequence[DeduplicationKey]
) -> None:
    rows = [(conversation_id, key, number) for number, key in keys]
    db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", rows)
    cutoff = keys[-1].number - limits.MAX_STORED_TURNS
    db.execute("DELETE FROM marks WHERE conversation = ? AND number <= ?", (conversation_id, cutoff))


def _append_alerts(
    db: sqlite3.Connection, conversation_id: str, sequence: int, alerts: Sequence[bytes]
) -> None:
    query = "SELECT coalesce(max(place), 0) FROM alerts WHERE conversation = ?"
    (last_index,) = db.execute(query, (conversation_id,)).fetchone()
    rows = [(conversation_id, index, sequence, alert) for index, alert in enumerate(alerts, last_index + 1)]
    db.executemany("INSERT INTO alerts VALUES (?, ?, ?, ?)", rows)
    cutoff = last_index + len(alerts) - limits.MAX_STORED_ALERTS
    db.execute("DELETE FROM alerts WHERE conversation = ? AND place <= ?", (conversation_id, cutoff))
