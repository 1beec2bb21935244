"""Parses Chatwoot's webhook payloads."""

from typing import Any

from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.json_access import get_first_present, get_nested
from emowatch.ingest.formats.parsed_items import ItemCollector

REQUIRED_FIELDS = "event, such as message_created"
FIELD_NAMES = {
    "conversation_id": "the conversation's id",
    "text": "content",
    "turn_id": "id",
    "timestamp": "created_at",
}

_SPEAKERS_BY_MESSAGE_TYPE = {"incoming": "user", "0": "user", "outgoing": "system", "1": "system"}
_ROLES_BY_SENDER_TYPE = {"user": "agent", "agent_bot": "bot", "captain_assistant": "bot"}
_IGNORED_MESSAGE_TYPES = ("activity", "2", "template", "3")
_EVENT_PREFIXES = (
    "message_",
    "conversation_",
    "contact_",
    "inbox_",
    "webwidget_",
    "automation_event.",
    "macro.",
)


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` has the name of a Chatwoot event."""
    return str(record.get("event")).startswith(_EVENT_PREFIXES)


def parse_record(record: dict[str, Any], collector: ItemCollector) -> None:
    """Add the new message or resolved conversation in `record` to `collector`, and ignore other events.

    Raises:
        InvalidRecordError: A field is missing or invalid.
    """
    if record["event"] == "conversation_status_changed" and record.get("status") == "resolved":
        collector.add_end(_build_conversation_id(record, record))
    # Drop a private note before validation, so that it cannot cause an error.
    if record["event"] != "message_created" or record.get("private"):
        return
    message_type = str(record.get("message_type"))
    if message_type in _IGNORED_MESSAGE_TYPES or record.get("content") in (None, ""):
        return
    if message_type not in _SPEAKERS_BY_MESSAGE_TYPE:
        raise InvalidRecordError("message_type should be incoming, outgoing, activity or template, or 0 to 3")
    conversation, sender = record.get("conversation"), record.get("sender")
    sender_type = str(get_nested(sender, "type"))
    name_by_sender_type = {sender_type: get_nested(sender, "name")}
    fields = {
        "conversation_id": _build_conversation_id(conversation, record),
        "speaker": _SPEAKERS_BY_MESSAGE_TYPE[message_type],
        "role": _ROLES_BY_SENDER_TYPE.get(sender_type),
        "text": record["content"],
        "turn_id": record.get("id"),
        "timestamp": record.get("created_at"),
        "tags": {
            "channel": get_nested(conversation, "channel"),
            "queue": get_first_present(
                get_nested(conversation, "meta", "team", "name"), get_nested(record, "inbox", "name")
            ),
            "bot": name_by_sender_type.get("agent_bot"),
            "agent": get_first_present(
                name_by_sender_type.get("user"), get_nested(conversation, "meta", "assignee", "name")
            ),
        },
    }
    collector.add_turn(fields)


def _build_conversation_id(conversation: object, record: dict[str, Any]) -> object:
    """Prefix the conversation ID with the inbox ID, because only inbox IDs are unique across accounts."""
    local_id, inbox_id = (
        get_nested(conversation, "id"),
        get_first_present(get_nested(conversation, "inbox_id"), get_nested(record, "inbox", "id")),
    )
    return (
        f"{inbox_id}-{local_id}"
        if isinstance(local_id, int | str) and isinstance(inbox_id, int | str)
        else local_id
    )
