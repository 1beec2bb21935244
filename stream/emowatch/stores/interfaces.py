"""The interfaces between the store and its two clients, the monitor and the dashboard."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

SECONDS_PER_DAY = 86400
OTHER_TAG_VALUE = "(other)"
WORKERS_BOOKMARK = "workers"
"""The name of a bookmark that is set once a worker has published events from the store."""


class LoadedConversation(NamedTuple):
    """A conversation as it was loaded. The defaults describe one that is not stored."""

    version: int = 0
    state: bytes = b""
    memory: bytes = b""
    unpublished_events: bytes = b""
    """The outbox, as JSON Lines."""
    seen_keys: frozenset[bytes] = frozenset()
    """The requested deduplication keys that are already stored."""
    erasure_time: float = 0.0
    """Records received up to this Unix time have been erased, and must not be saved."""


class TranscriptRow(NamedTuple):
    """A turn to append to a transcript."""

    position: int
    """The turn's number. It starts at 1, has no gaps, and continues across endings."""
    key: bytes
    entry: bytes


class DeduplicationKey(NamedTuple):
    """The key of an applied record that is not a turn."""

    number: int
    """The key's number. It starts at 1, has no gaps, and continues across endings."""
    key: bytes


class ConversationUpdate(NamedTuple):
    """The changes that one batch saves to one conversation."""

    conversation_id: str
    version: int
    """The version that was loaded. Saving increments it."""
    state: bytes
    memory: bytes
    unpublished_events: bytes
    transcript_rows: Sequence[TranscriptRow]
    is_open: bool
    arrival_time: float
    """The Unix time at which the conversation's latest turn arrived."""
    ttl_seconds: float
    """The time from `arrival_time` until the conversation expires. An update never makes expiry earlier."""
    deduplication_keys: Sequence[DeduplicationKey] = ()
    """These are reported by `load_conversations`, and limited in number, like the keys of turns."""
    alerts: Sequence[bytes] = ()
    """The new alerts to append to the conversation's alert log."""


class DailyCounts(NamedTuple):
    """Increments to the trend counts, or their totals. They belong to no conversation, and hold no text."""

    day: int
    """The number of days since 1970-01-01, in UTC."""
    tag: str
    """For the totals across all tags, both `tag` and `value` are empty."""
    value: str
    amounts: Mapping[str, int]
    """The amount of each measure."""


class ConversationStore(Protocol):
    """Stores conversations as opaque bytes.

    It is thread-safe, and any method may raise `StoreUnavailableError`.
    """

    durable: bool
    """Whether the data outlives the process, so that a dashboard can read it."""

    def load_conversations(
        self, keys_by_conversation: Mapping[str, Sequence[bytes]]
    ) -> dict[str, LoadedConversation]:
        """Return each conversation in `keys_by_conversation`, read atomically with its deduplication keys."""

    def save_conversations(
        self, updates: Sequence[ConversationUpdate], counts: Sequence[DailyCounts] = ()
    ) -> None:
        """Apply `updates` and add `counts`, atomically.

        A conversation keeps its last `MAX_STORED_TURNS` turns and keys, and its last `MAX_STORED_ALERTS`
        alerts. On each day, tags after the first `MAX_TREND_TAGS` are not counted, and a tag's values after
        the first `MAX_TREND_TAG_VALUES` are counted as `OTHER_TAG_VALUE`.

        Raises:
            VersionConflictError: An update's version is not the stored one. Nothing was written.
        """

    def mark_published(self, versions: Mapping[str, int]) -> None:
        """Clear the unpublished events of each conversation that still has its version in `versions`."""

    def load_transcripts(self, conversation_ids: Sequence[str], limit: int) -> dict[str, list[bytes]]:
        """Return the last `limit` (at least 1) entries of each of `conversation_ids`, in arrival order."""

    def list_idle_conversations(self, cutoff_time: float, offset: int, limit: int) -> list[str]:
        """Return the ids of the open conversations with no turn after `cutoff_time`, longest idle first.

        `offset` and `limit` select a page.
        """

    def delete_expired(self, now: float, limit: int) -> int:
        """Delete up to `limit` conversations that have expired by `now`, and return their number.

        Expired daily counts and erasure records are deleted too.
        """

    def ping(self) -> None:
        """Raise `StoreUnavailableError` unless the store responds."""

    def close(self) -> None:
        """Close the connections to the store."""


class ConversationSnapshot(NamedTuple):
    """A conversation's stored data, without the model's memory.

    If `state` is empty, the conversation is not stored, but it may still have `corrections`.
    """

    state: bytes
    expiry_time: float
    erasure_time: float
    entries: Sequence[bytes]
    alerts: Sequence[tuple[int, bytes]]
    """The alerts, oldest first, each with the sequence number of the change that added it."""
    reviews: Sequence[bytes]
    corrections: Mapping[str, bytes]


class ChangePage(NamedTuple):
    """A page of the store's change feed."""

    latest_sequence: int
    """The sequence number of the store's latest change. It decreases only if the store has lost data."""
    changes: Sequence[tuple[int, str]]
    """Pairs of a sequence number and a conversation id, in ascending order. Each id occurs once."""


class DashboardStore(ConversationStore, Protocol):
    """Adds the dashboard's queries, reviews and corrections to `ConversationStore`.

    Reviews and corrections are stored separately from the monitor's data, so the two clients' writes never
    conflict. Every write to a conversation, by either client, is a change with the next sequence number.
    """

    def list_changed_conversations(self, after_sequence: int, limit: int) -> ChangePage:
        """Return up to `limit` conversations changed after `after_sequence`. Expiry is not a change."""

    def list_alerted_conversations(self, after_sequence: int) -> ChangePage:
        """Return every conversation with an alert after `after_sequence`, numbered by its latest alert."""

    def list_recent_conversations(self, limit: int) -> list[str]:
        """Return the ids of the `limit` most recently changed conversations, newest first."""

    def load_snapshots(
        self, conversation_ids: Sequence[str], entry_limit: int
    ) -> dict[str, ConversationSnapshot]:
        """Return each of `conversation_ids`, read atomically with its last `entry_limit` (≥ 0) entries."""

    def append_review(
        self,
        conversation_id: str,
        snapshot: ConversationSnapshot,
        review: bytes,
        counts: Sequence[DailyCounts],
    ) -> None:
        """Append `review` to `conversation_id` and add `counts`, atomically.

        Reviews expire with their conversation.

        Raises:
            VersionConflictError: The conversation was reviewed, erased or deleted after `snapshot`.
        """

    def set_correction(
        self, conversation_id: str, snapshot: ConversationSnapshot, key: str, correction: bytes | None
    ) -> None:
        """Store `correction` under `key` in `conversation_id`, or delete it if `correction` is None.

        Corrections do not expire with their conversation.

        Raises:
            VersionConflictError: The conversation was erased after `snapshot`.
        """

    def list_corrected_conversations(self) -> list[str]:
        """Return the sorted ids of the conversations that have corrections."""

    def load_daily_counts(self, days: range, tag: str) -> list[DailyCounts]:
        """Return the counts for each of `days` and each value of `tag`. The empty `tag` selects totals."""

    def list_counted_tags(self, days: range) -> list[str]:
        """Return the sorted tags that have counts on any of `days`, excluding the empty tag."""

    def erase_conversation(self, conversation_id: str, erasure_time: float) -> None:
        """Delete all data of `conversation_id`, and keep `erasure_time` for `ERASURE_RETENTION_SECONDS`.

        A batch that has already loaded the conversation cannot save it, even if it was not stored then.
        """

    def purge_erased_data(self) -> bool:
        """Remove erased data from the store's files, as far as permitted. Return False to be retried."""

    def get_bookmark(self, name: str) -> int | None:
        """Return the last sequence number that the alert reader `name` has processed, or None."""

    def set_bookmark(self, name: str, sequence: int) -> None:
        """Store `sequence` as the last sequence number that the alert reader `name` has processed."""
