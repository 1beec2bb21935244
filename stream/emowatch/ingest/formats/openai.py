"""Parses chat completions: gateway call logs, requests without a response, and saved message lists."""

from typing import Any

from emowatch.domain.turns import Speaker
from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.json_access import filter_objects, get_first_present, get_nested
from emowatch.ingest.formats.parsed_items import ItemCollector, Message

REQUIRED_FIELDS = "messages"
FIELD_NAMES = {
    "conversation_id": "the conversation (conversation_id, metadata.conversation_id or trace_id)",
    "text": "a message",
    "turn_id": "id",
    "timestamp": "the call's time",
}

SPEAKERS_BY_ROLE: dict[str, Speaker] = {"user": "user", "assistant": "system"}
# LiteLLM logs this instead of every message when message logging is disabled.
_LITELLM_PLACEHOLDER = "redacted-by-litellm"


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` is a gateway call log or has a list of chat messages."""
    messages = _get_request(record).get("messages")
    return (
        "call_type" in record
        or messages == []
        or any("role" in message for message in filter_objects(messages))
    )


def parse_record(record: dict[str, Any], collector: ItemCollector) -> None:
    """Add the chat completion in `record` to `collector`, and ignore other call types.

    Raises:
        InvalidRecordError: A field is missing or invalid.
    """
    if record.get("call_type") not in (None, "completion", "acompletion"):
        return
    request, response = _get_request(record), record.get("response")
    if not isinstance(request.get("messages"), list | None):
        raise InvalidRecordError(f"messages should be a list, not {type(request['messages']).__name__}")
    messages: list[Message] = [
        (speaker, text)
        for message in filter_objects(request.get("messages"))
        if (speaker := SPEAKERS_BY_ROLE.get(str(message.get("role")))) and (text := _extract_text(message))
    ]
    reply = None
    if record.get("status") == "failure":
        reply = ""
    elif choices := filter_objects(get_nested(response, "choices")):
        reply = _extract_text(choices[0].get("message"))
    created_time = get_nested(response, "created")
    shared_fields = {
        # A trace may cover only one request, so an ID that the caller set takes precedence.
        "conversation_id": get_first_present(
            record.get("conversation_id"),
            get_nested(request, "metadata", "conversation_id"),
            get_nested(record, "metadata", "conversation_id"),
            get_nested(record, "metadata", "requester_metadata", "conversation_id"),
            request.get("litellm_session_id"),
            record.get("trace_id"),
        ),
        "timestamp": get_first_present(record.get("startTime"), created_time),
        "tags": {
            "bot": get_first_present(
                get_nested(record, "metadata", "user_api_key_alias"), record.get("model_group")
            )
        },
    }
    collector.add_llm_call(
        shared_fields,
        get_first_present(record.get("id"), get_nested(response, "id")),
        messages,
        reply,
        get_first_present(record.get("endTime"), created_time),
    )


def _get_request(record: dict[str, Any]) -> dict[str, Any]:
    request = record.get("request")
    return request if isinstance(request, dict) and "messages" not in record else record


def _extract_text(message: object) -> str:
    content = get_nested(message, "content")
    if isinstance(content, list):
        parts = (part.get("text") for part in filter_objects(content) if part.get("type") == "text")
        content = "\n".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) and content.strip() not in ("", _LITELLM_PLACEHOLDER) else ""
