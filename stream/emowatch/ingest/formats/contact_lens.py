"""Parses the real-time chat analysis events of Amazon Connect Contact Lens."""

from typing import Any

from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.json_access import filter_objects, get_nested
from emowatch.ingest.formats.parsed_items import ItemCollector

REQUIRED_FIELDS = "ContactId and StreamingEventType"
FIELD_NAMES = {
    "conversation_id": "ContactId",
    "text": "Content",
    "turn_id": "Id",
    "timestamp": "Time.AbsoluteTime",
}

_SYSTEM_ROLES = {"AGENT": "agent", "SUPERVISOR": "agent", "CUSTOM_BOT": "bot", "SYSTEM": "bot"}


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` is a Contact Lens event."""
    return "StreamingEventType" in record


def parse_record(record: dict[str, Any], collector: ItemCollector) -> None:
    """Add the transcript segments in `record`, and the end of a finished stream, to `collector`.

    An invalid segment is skipped and reported in `collector.errors`.

    Raises:
        InvalidRecordError: The event ends the stream, and its `ContactId` is invalid.
    """
    has_redacted_copy = get_nested(record, "StreamingSettings", "Output") == "RedactedAndRaw"
    if not (has_redacted_copy and record.get("OutputType") == "Raw"):
        for segment_number, segment in enumerate(filter_objects(record.get("Segments")), start=1):
            if isinstance(transcript := segment.get("Transcript"), dict):
                with collector.isolate_errors(f"segment {segment_number}"):
                    _parse_transcript(record, transcript, collector)
    if record["StreamingEventType"] in ("COMPLETED", "FAILED"):
        collector.add_end(record.get("ContactId"))


def _parse_transcript(record: dict[str, Any], transcript: dict[str, Any], collector: ItemCollector) -> None:
    is_text = str(transcript.get("ContentType") or "text/plain").startswith(("text/plain", "text/markdown"))
    if not is_text or transcript.get("Content") in (None, ""):
        return
    role = str(transcript.get("ParticipantRole"))
    if role != "CUSTOMER" and role not in _SYSTEM_ROLES:
        raise InvalidRecordError(f"ParticipantRole should be one of CUSTOMER, {', '.join(_SYSTEM_ROLES)}")
    name_by_role = {role: transcript.get("DisplayName")}
    fields = {
        "conversation_id": record.get("ContactId"),
        "speaker": "user" if role == "CUSTOMER" else "system",
        "role": _SYSTEM_ROLES.get(role),
        "text": transcript["Content"],
        "turn_id": transcript.get("Id"),
        "timestamp": get_nested(transcript, "Time", "AbsoluteTime"),
        "tags": {
            "channel": record.get("Channel"),
            "agent": name_by_role.get("AGENT"),
            "bot": name_by_role.get("CUSTOM_BOT"),
        },
    }
    collector.add_turn(fields)
