"""The schema of the SQLite store."""

FORMAT_VERSION = 1

EXPIRING_TABLES = ("turns", "marks", "alerts", "reviews")
"""The tables whose rows are deleted when their conversation expires."""

SCHEMA = (
    # Tables that the monitor writes. `head` is the conversation state, `marks` holds the deduplication keys
    # of records that are not turns, and `place` is a row's index within its conversation.
    """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, version INTEGER NOT NULL, changed INTEGER NOT NULL, open INTEGER NOT NULL,
        arrived REAL NOT NULL, expires REAL NOT NULL,
        head BLOB NOT NULL, memory BLOB NOT NULL, unpublished BLOB NOT NULL)""",
    "CREATE INDEX by_expiry ON conversations (expires)",
    "CREATE INDEX by_change ON conversations (changed)",
    "CREATE INDEX open_by_arrival ON conversations (arrived, id) WHERE open",
    """CREATE TABLE turns (
        conversation TEXT NOT NULL, position INTEGER NOT NULL, key BLOB, entry BLOB NOT NULL,
        PRIMARY KEY (conversation, position))""",
    "CREATE INDEX by_key ON turns (conversation, key) WHERE key IS NOT NULL",
    """CREATE TABLE marks (
        conversation TEXT, key BLOB, number INTEGER NOT NULL,
        PRIMARY KEY (conversation, key)) WITHOUT ROWID""",
    "CREATE INDEX marks_in_order ON marks (conversation, number)",
    """CREATE TABLE alerts (
        conversation TEXT NOT NULL, place INTEGER NOT NULL, changed INTEGER NOT NULL, alert BLOB NOT NULL,
        PRIMARY KEY (conversation, place))""",
    "CREATE INDEX alerts_by_change ON alerts (changed)",
    # Tables that the dashboard writes.
    """CREATE TABLE reviews (
        conversation TEXT NOT NULL, place INTEGER NOT NULL, review BLOB NOT NULL,
        PRIMARY KEY (conversation, place))""",
    """CREATE TABLE corrections (
        conversation TEXT NOT NULL, key TEXT NOT NULL, correction BLOB NOT NULL,
        PRIMARY KEY (conversation, key))""",
    "CREATE TABLE erasures (conversation TEXT PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID",
    # Tables that both write.
    """CREATE TABLE counts (
        day INTEGER, tag TEXT, value TEXT, measure TEXT, amount INTEGER NOT NULL,
        PRIMARY KEY (day, tag, value, measure)) WITHOUT ROWID""",
    """CREATE TABLE counted (
        day INTEGER, tag TEXT, value_count INTEGER NOT NULL, PRIMARY KEY (day, tag)) WITHOUT ROWID""",
    "CREATE TABLE sequence (latest INTEGER NOT NULL)",
    "INSERT INTO sequence VALUES (0)",
    "CREATE TABLE bookmarks (name TEXT PRIMARY KEY, number INTEGER NOT NULL) WITHOUT ROWID",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
