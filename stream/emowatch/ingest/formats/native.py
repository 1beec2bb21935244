"""Parses emowatch's native format, in which a record has the fields of a `Turn`."""

from typing import Any

from emowatch.ingest.formats.parsed_items import ItemCollector

REQUIRED_FIELDS = "conversation_id, speaker and text"
FIELD_NAMES: dict[str, str] = {}


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has a `speaker`, or both a `conversation_id` and a `text`."""
    return "speaker" in record or ("conversation_id" in record and "text" in record)


def parse_record(record: dict[str, Any], collector: ItemCollector) -> None:
    """Add `record` to `collector` as a turn. Raise `InvalidRecordError` if it is invalid."""
    collector.add_turn(record)
