"""Size limits for records, and retention limits for the store. docs/events.md lists the record limits."""

MAX_RECORD_BYTES = 1024 * 1024
MAX_TEXT_CHARACTERS = 50_000
MAX_ID_CHARACTERS = 512
"""The maximum length of a conversation id, a turn id, a tag name or a slot name."""
MAX_TAGS = 64
MAX_TAG_CHARACTERS = 2048
MAX_SLOTS = 500
MAX_STATE_CHARACTERS = 65_536
"""The maximum length of all the slots together, serialized as JSON."""
MAX_NESTING_DEPTH = 16
"""The maximum depth of lists and objects in `state`."""
MAX_TURNS = 10_000
"""The maximum number of turns between a conversation's start and its end."""
MAX_STORED_TURNS = 2 * MAX_TURNS
"""The number of turns stored for a conversation id across endings, so a reused id cannot fill the store."""
MAX_STORED_ALERTS = 2_000
"""The number of firing and resolved alerts stored for a conversation id, for the same reason."""
TREND_RETENTION_DAYS = 397
"""Daily counts are kept for 13 months."""
MAX_TREND_TAGS = 20
MAX_TREND_TAG_VALUES = 100
"""The maximum number of values counted for one tag on one day."""
ERASURE_RETENTION_SECONDS = 30 * 86400
"""The time for which an erasure is recorded. It exceeds the usual retention of a Kafka topic."""
MAX_HISTORY_MESSAGES = 16
"""The number of messages of the latest LLM call whose fingerprints are stored."""
