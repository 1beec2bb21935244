"""Builds records in each product's format, with only the fields that emowatch reads."""

import json

START_TIME = 1_790_000_000
DIALOGUE = [
    ("user", "My router keeps dropping the line."),
    ("system", "Have you tried turning it off?"),
    ("user", "That is the wrong question."),
    ("system", "Have you tried turning it off?"),
    ("user", "That is the wrong question."),
    ("system", "I'm sorry. Let me look."),
    ("user", "You useless idiot, it costs me £40 😠"),
    ("system", "An engineer will come tomorrow."),
    ("user", "Thanks."),
    ("system", "You're welcome."),
]
_ROLES = {"user": "user", "system": "assistant"}


def make_rasa_event(event, sender="c", time=START_TIME, **fields):
    return {
        "sender_id": sender,
        "event": event,
        "timestamp": time,
        "metadata": {"assistant_id": "net"},
    } | fields


def make_messages(*texts):
    """Return chat messages whose roles alternate, starting with the user."""
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def make_openai_call(messages, reply=None, conversation="c", **fields):
    """Return a gateway call log, or only the request if `reply` is None."""
    record = {"trace_id": conversation, "messages": messages}
    if reply is not None:
        message = reply if isinstance(reply, dict) else {"role": "assistant", "content": reply}
        record |= {
            "call_type": "completion",
            "status": "success",
            "response": {"choices": [{"message": message}]},
        }
    return record | fields


def encode_otlp_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [encode_otlp_value(element) for element in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": encode_otlp_attributes(value)}}
    return {"stringValue": value}


def encode_otlp_attributes(values):
    return [
        {"key": key, "value": encode_otlp_value(value)} for key, value in values.items() if value is not None
    ]


def _convert_to_parts(messages):
    return [
        message
        if "parts" in message
        else {"role": message["role"], "parts": [{"type": "text", "content": message["content"]}]}
        for message in messages
    ]


def _make_gen_ai_attributes(messages, reply, conversation, operation, extra_attributes, encode):
    replies = [reply if isinstance(reply, dict) else {"role": "assistant", "content": reply}]
    return encode_otlp_attributes(
        {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": conversation,
            "gen_ai.input.messages": encode(_convert_to_parts(messages)) if messages else None,
            "gen_ai.output.messages": encode(_convert_to_parts(replies)) if reply else None,
        }
        | (extra_attributes or {})
    )


def make_span(
    span_id, messages, reply=None, conversation="c", operation="chat", time=START_TIME, extra_attributes=None
):
    return {
        "traceId": "0af7",
        "spanId": span_id,
        "startTimeUnixNano": str(time * 10**9),
        "endTimeUnixNano": str((time + 1) * 10**9),
        "attributes": _make_gen_ai_attributes(
            messages, reply, conversation, operation, extra_attributes, json.dumps
        ),
    }


def make_log_record(span_id, messages, reply=None, conversation="c", time=START_TIME):
    return {
        "spanId": span_id,
        "timeUnixNano": (time + 1) * 10**9,
        "eventName": "gen_ai.client.inference.operation.details",
        "attributes": _make_gen_ai_attributes(messages, reply, conversation, "chat", None, list),
    }


def make_span_batch(*items):
    resource = {"attributes": encode_otlp_attributes({"service.name": "net"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(items)}]}]}


def make_log_batch(*items):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(items)}]}]}


def make_chatwoot_message(message_id, message_type, text, conversation=7, inbox=2, **fields):
    last_messages = [{"id": 1, "content": "an echo of the last message", "message_type": 0}]
    return {
        "event": "message_created",
        "id": message_id,
        "content": text,
        "message_type": message_type,
        "private": False,
        "created_at": "2026-09-21T14:13:20.000Z",
        "inbox": {"id": inbox, "name": "Broadband"},
        "conversation": {
            "id": conversation,
            "inbox_id": inbox,
            "channel": "Channel::Api",
            "messages": last_messages,
        },
    } | fields


def make_chatwoot_status(status, conversation=7, inbox=2):
    return {"event": "conversation_status_changed", "id": conversation, "inbox_id": inbox, "status": status}


def make_segment(segment_id, role, text, **fields):
    time = {"AbsoluteTime": "2026-09-21T14:13:20.000Z"}
    return {"Transcript": {"Id": segment_id, "ParticipantRole": role, "Content": text, "Time": time} | fields}


def make_contact_lens_event(*segments, event_type="SEGMENTS", contact="c", **fields):
    record = {"Channel": "CHAT", "ContactId": contact, "StreamingEventType": event_type}
    return record | ({"Segments": list(segments)} if segments else {}) | fields


def make_cloudevent(event_id, data, **fields):
    return {"specversion": "1.0", "id": event_id, "source": "/chat", "type": "said", "data": data} | fields


SOURCES_YAML = """\
sources:
  helpdesk:
    format: mapped
    filter: kind == 'comment'
    map: {conversation_id: ticket.number, speaker: by, text: body.plain, turn_id: id}
    speakers: {requester: user, staff member: system}
"""


def make_dialogue_records(format, conversation):
    """Return `DIALOGUE` in `format`, with non-turn records. `SOURCES_YAML` defines `helpdesk`."""
    turns = list(enumerate(DIALOGUE))
    messages = [{"role": _ROLES[speaker], "content": text} for speaker, text in DIALOGUE]
    prompt = [{"role": "system", "content": "Never call anybody an idiot."}]
    calls = [(index, prompt + messages[max(0, index - 3) : index], text) for index, (_, text) in turns[1::2]]
    match format:
        case "native":
            return [
                {"conversation_id": conversation, "speaker": speaker, "text": text}
                for speaker, text in DIALOGUE
            ]
        case "rasa":
            event_pairs = [
                (
                    make_rasa_event("user" if speaker == "user" else "bot", conversation, text=text),
                    make_rasa_event("action", conversation),
                )
                for speaker, text in DIALOGUE
            ]
            events = [event for pair in event_pairs for event in pair]
            return [
                make_rasa_event("session_started", conversation),
                *events,
                make_rasa_event("restart", conversation),
            ]
        case "openai":
            return [
                make_openai_call(history, reply, conversation, id=f"call-{index}")
                for index, history, reply in calls
            ]
        case "otel":
            return [
                make_span_batch(make_span(f"s{index}", history, reply, conversation, time=START_TIME + index))
                for index, history, reply in calls
            ]
        case "chatwoot":
            message_types = {"user": "incoming", "system": "outgoing"}
            records = [
                make_chatwoot_message(index, message_types[speaker], text, conversation)
                for index, (speaker, text) in turns
            ]
            note = make_chatwoot_message(99, "outgoing", "What an idiot.", conversation, private=True)
            return [*records[:3], note, *records[3:], make_chatwoot_status("resolved", conversation)]
        case "contact-lens":
            records = [
                make_segment(f"t{index}", "CUSTOMER" if speaker == "user" else "AGENT", text)
                for index, (speaker, text) in turns
            ]
            batches = [
                make_contact_lens_event(*records[index : index + 3], contact=conversation)
                for index in range(0, len(records), 3)
            ]
            lifecycle_events = [
                make_contact_lens_event(event_type=event_type, contact=conversation)
                for event_type in ("STARTED", "COMPLETED")
            ]
            return [lifecycle_events[0], *batches, lifecycle_events[1]]
        case "helpdesk":
            speaker_names, ticket = {"user": "Requester", "system": "Staff member"}, {"number": conversation}
            records = [
                {
                    "kind": "comment",
                    "id": index,
                    "ticket": ticket,
                    "by": speaker_names[speaker],
                    "body": {"plain": text},
                }
                for index, (speaker, text) in turns
            ]
            return [{"kind": "opened", "ticket": ticket}, *records]
