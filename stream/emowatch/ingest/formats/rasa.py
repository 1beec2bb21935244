"""Parses events from Rasa's event broker."""

import re
from typing import Any

from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.json_access import get_first_present, get_nested
from emowatch.ingest.formats.parsed_items import ItemCollector

REQUIRED_FIELDS = "sender_id and event"
FIELD_NAMES = {"conversation_id": "sender_id", "turn_id": "message_id", "state": "the slot"}

# A button payload: an intent, an optional confidence, and entities as JSON or in a SetSlots command.
_BUTTON_PAYLOAD = re.compile(r"/([\w./-]+)(@[\d.]+)?\s*(\{.*\}|(?<=/SetSlots)\(.*\))?", re.DOTALL)


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` is a Rasa event."""
    return "sender_id" in record and "event" in record


def parse_record(record: dict[str, Any], collector: ItemCollector) -> None:
    """Add the turn, slot change or conversation end in `record` to `collector`, and ignore other events.

    Raises:
        InvalidRecordError: A field is missing or invalid.
    """
    conversation_id = record["sender_id"]
    match record["event"]:
        case "user" | "bot" | "agent":
            _parse_message(record, collector)
        case "slot":
            if not isinstance(record.get("name"), str):
                raise InvalidRecordError("the slot event's name is missing or is not a string")
            collector.add_slot_change(conversation_id, {record["name"]: record.get("value")})
        case "reset_slots":
            collector.add_slot_change(conversation_id, {}, reset=True)
        case "restart" | "session_started":
            collector.add_end(conversation_id, record.get("timestamp"))


def _parse_message(record: dict[str, Any], collector: ItemCollector) -> None:
    text, is_user_message = record.get("text"), record["event"] == "user"
    if text in (None, ""):
        return
    flags = []
    if is_user_message and isinstance(text, str):
        if text.startswith("EXTERNAL: ") and get_nested(record, "metadata", "is_external"):
            return
        if button_match := _BUTTON_PAYLOAD.fullmatch(text.strip()):
            flags.append("button")
        intent = button_match[1] if button_match else get_nested(record, "parse_data", "intent", "name")
        if isinstance(intent, str) and intent in collector.human_intents:
            flags.append("wants_human")
    fields = {
        "conversation_id": record["sender_id"],
        "speaker": record["event"],  # The event names `bot` and `agent` also give the role.
        "text": text,
        "turn_id": record.get("message_id") if is_user_message else None,
        "timestamp": record.get("timestamp"),
        "tags": {
            "bot": get_first_present(get_nested(record, "metadata", "assistant_id")),
            "channel": record.get("input_channel"),
        },
    }
    collector.add_turn(fields, tuple(flags))
