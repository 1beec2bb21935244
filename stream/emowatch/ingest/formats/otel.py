"""Parses OpenTelemetry spans and logs in OTLP JSON that follow the GenAI semantic conventions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.envelopes import parse_json
from emowatch.ingest.formats.json_access import filter_objects, get_first_present, get_nested
from emowatch.ingest.formats.openai import SPEAKERS_BY_ROLE
from emowatch.ingest.formats.parsed_items import ItemCollector, Message

REQUIRED_FIELDS = "resourceSpans or resourceLogs"
FIELD_NAMES = {
    "conversation_id": "the attribute gen_ai.conversation.id",
    "text": "a message",
    "turn_id": "spanId",
    "timestamp": "the timestamp",
}

_LLM_OPERATIONS = ("chat", "generate_content", "text_completion")
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_LEGACY_EVENT_ROLES = {
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.choice": "assistant",
}
_INPUT_ATTRIBUTE, _OUTPUT_ATTRIBUTE = "gen_ai.input.messages", "gen_ai.output.messages"


class _OtelRecord(NamedTuple):
    """A span or a log record, with its own attributes and those of its resource."""

    display_name: str
    fields: dict[str, Any]
    attributes: dict[str, Any]

    @property
    def start_time(self) -> object:
        """The first timestamp that is set, in Unix nanoseconds, or None."""
        timestamps = (
            self.fields.get(name) for name in ("startTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")
        )
        return next((timestamp for timestamp in timestamps if timestamp not in (None, 0, "0")), None)


def matches_record(record: dict[str, Any]) -> bool:
    """Return whether `record` is an OTLP batch of spans or logs."""
    return "resourceSpans" in record or "resourceLogs" in record


def parse_record(record: dict[str, Any], collector: ItemCollector) -> None:
    """Add each LLM call in the batch `record` to `collector`, in order of start time.

    An invalid call is skipped and reported in `collector.errors`.
    """
    spans = [
        span
        for span in _iter_records(record, "span", "resourceSpans", "scopeSpans", "spans")
        if span.attributes.get("gen_ai.operation.name") in _LLM_OPERATIONS
    ]
    # An exporter groups a batch by resource and scope, not by time.
    for call in sorted(
        [*spans, *_iter_logged_calls(record)], key=lambda call: str(call.start_time).zfill(20)
    ):
        with collector.isolate_errors(call.display_name):
            _parse_call(call, collector)


def _parse_call(call: _OtelRecord, collector: ItemCollector) -> None:
    attributes = call.attributes
    messages: list[Message] = [
        (speaker, text)
        for message in _parse_messages(attributes, _INPUT_ATTRIBUTE)
        if (speaker := SPEAKERS_BY_ROLE.get(str(message.get("role")))) and (text := _extract_text(message))
    ]
    reply = None
    if "error.type" in attributes:
        reply = ""
    elif outputs := _parse_messages(attributes, _OUTPUT_ATTRIBUTE):
        reply = _extract_text(outputs[0])
    shared_fields = {
        "conversation_id": attributes.get("gen_ai.conversation.id"),
        "timestamp": call.start_time,
        "tags": {
            "bot": get_first_present(attributes.get("gen_ai.agent.name"), attributes.get("service.name"))
        },
    }
    call_id = get_first_present(call.fields.get("spanId"), attributes.get("gen_ai.response.id"))
    collector.add_llm_call(shared_fields, call_id, messages, reply, call.fields.get("endTimeUnixNano"))


def _iter_logged_calls(record: dict[str, Any]) -> Iterator[_OtelRecord]:
    legacy_calls: dict[str, _OtelRecord] = {}
    for log in _iter_records(record, "log record", "resourceLogs", "scopeLogs", "logRecords"):
        event = str(get_first_present(log.fields.get("eventName"), log.attributes.get("event.name")))
        if event == _DETAILS_EVENT and log.attributes.get("gen_ai.operation.name", "chat") in _LLM_OPERATIONS:
            yield log
        elif event in _LEGACY_EVENT_ROLES:
            # Up to v1.36, each message was a separate event, and the events of one call shared a span.
            empty_call = log._replace(
                attributes=log.attributes | {_INPUT_ATTRIBUTE: [], _OUTPUT_ATTRIBUTE: []}
            )
            call = legacy_calls.setdefault(
                str(get_first_present(log.fields.get("spanId"), log.display_name)), empty_call
            )
            body = _decode_any_value(log.fields.get("body"))
            part = {
                "type": "text",
                "content": get_first_present(
                    get_nested(body, "content"), get_nested(body, "message", "content")
                ),
            }
            attribute_name = _OUTPUT_ATTRIBUTE if event == "gen_ai.choice" else _INPUT_ATTRIBUTE
            call.attributes[attribute_name].append({"role": _LEGACY_EVENT_ROLES[event], "parts": [part]})
    yield from legacy_calls.values()


def _iter_records(
    record: dict[str, Any], record_kind: str, resources_key: str, scopes_key: str, records_key: str
) -> Iterator[_OtelRecord]:
    record_count = 0
    for resource in filter_objects(record.get(resources_key)):
        resource_attributes = _decode_key_values(get_nested(resource, "resource", "attributes"))
        for scope in filter_objects(resource.get(scopes_key)):
            for fields in filter_objects(scope.get(records_key)):
                record_count += 1
                yield _OtelRecord(
                    f"{record_kind} {record_count}",
                    fields,
                    resource_attributes | _decode_key_values(fields.get("attributes")),
                )


def _decode_key_values(pairs: object) -> dict[str, Any]:
    return {str(pair.get("key")): _decode_any_value(pair.get("value")) for pair in filter_objects(pairs)}


def _decode_any_value(value: object) -> object:
    """Convert an OTLP `AnyValue` to a plain JSON value."""
    if (array := get_nested(value, "arrayValue")) is not None:
        return [_decode_any_value(element) for element in filter_objects(get_nested(array, "values"))]
    if (pairs := get_nested(value, "kvlistValue")) is not None:
        return _decode_key_values(get_nested(pairs, "values"))
    return get_first_present(
        *(get_nested(value, f"{kind}Value") for kind in ("string", "int", "double", "bool"))
    )


def _parse_messages(attributes: dict[str, Any], name: str) -> list[dict[str, Any]]:
    messages = attributes.get(name)
    try:
        return filter_objects(parse_json(messages) if isinstance(messages, str) else messages)
    except InvalidRecordError as error:
        raise InvalidRecordError(
            f"{name} is {error}: an attribute length limit may have truncated it"
        ) from None


def _extract_text(message: dict[str, Any]) -> str:
    parts = (
        part.get("content") for part in filter_objects(message.get("parts")) if part.get("type") == "text"
    )
    text = "\n".join(part for part in parts if isinstance(part, str))
    return text if text.strip() else ""
