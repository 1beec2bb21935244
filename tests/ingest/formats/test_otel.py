"""The OpenTelemetry input format."""

import pytest

from emowatch.errors import InvalidRecordError
from emowatch.ingest.validation import PartialRecordError
from tests.support.writers import (
    START_TIME,
    encode_otlp_attributes,
    encode_otlp_value,
    make_log_batch,
    make_log_record,
    make_messages,
    make_span,
    make_span_batch,
)


def test_messages_are_parsed_from_span_strings_and_structured_logs(make_feeder):
    feeder = make_feeder("otel")(
        make_span_batch(make_span("1", make_messages("a"), "b")),
        make_log_batch(make_log_record("2", make_messages("a", "b", "c"), "d", time=START_TIME + 5)),
    )
    assert feeder.texts == list("abcd")
    assert [turn.timestamp.timestamp() - START_TIME for turn in feeder.turns] == [0, 1, 6, 6]
    assert feeder.events[0].tags == {"source": "otel", "bot": "net"}


def test_only_user_and_assistant_text_parts_are_turns(make_feeder):
    def make_message(role, *parts):
        return {"role": role, "parts": [{"type": part_type, "content": text} for part_type, text in parts]}

    history = [
        make_message("system", ("text", "a prompt")),
        make_message("user", ("text", "one"), ("blob", "AAAA"), ("text", "two")),
        make_message("assistant", ("tool_call", "x")),
        make_message("tool", ("text", "a result")),
    ]
    reply = make_message("assistant", ("reasoning", "an idiot"), ("text", "three"))
    assert make_feeder("otel")(make_span_batch(make_span("1", history, reply))).texts == ["one\ntwo", "three"]


def test_retry_of_failed_call_adds_only_reply(make_feeder):
    failed_span = make_span(
        "1", make_messages("no"), "half a rep", extra_attributes={"error.type": "timeout"}
    )
    assert make_feeder("otel")(
        make_span_batch(failed_span),
        make_span_batch(make_span("2", make_messages("no"), "Sorry?", time=START_TIME + 1)),
    ).texts == [
        "no",
        "Sorry?",
    ]


def test_records_without_content_are_skipped_with_or_without_conversation_id(make_feeder):
    feeder = make_feeder("otel")(
        make_span_batch(make_span("1", None), make_span("2", None, conversation=None)),
        make_log_batch(make_log_record("3", None)),
    )
    assert (feeder.turns, feeder.skipped_count) == ([], 2)


def test_missing_conversation_id_names_attribute_and_keeps_other_spans(make_feeder):
    with pytest.raises(
        PartialRecordError, match=r"span 1: the attribute gen_ai\.conversation\.id is missing"
    ) as error:
        make_feeder("otel")(
            make_span_batch(
                make_span("1", make_messages("secret"), conversation=None),
                make_span("2", make_messages("kept")),
            )
        )
    assert [turn.text for call in error.value.records for turn in call.turns] == ["kept"]


def test_truncated_attribute_and_protobuf_errors_name_the_fix(make_feeder):
    with pytest.raises(InvalidRecordError, match=r"gen_ai\.input\.messages is not JSON.*length"):
        make_feeder("otel")(
            make_span_batch(make_span("1", None, extra_attributes={"gen_ai.input.messages": '[{"role": "us'}))
        )
    with pytest.raises(InvalidRecordError, match="encoding: otlp_json"):
        make_feeder("otel")(b"\n\xc4\x02\n\x1e")


def test_only_llm_operations_are_parsed(make_feeder):
    operations = ["chat", "generate_content", "text_completion", "invoke_agent", "embeddings", None]
    feeder = make_feeder("otel")(
        make_span_batch(
            *(
                make_span("1", make_messages(str(name)), conversation=name or "c", operation=name)
                for name in operations
            )
        )
    )
    assert feeder.texts == operations[:3]


@pytest.mark.parametrize("reply_on_span", ["Sorry?", None])
def test_span_and_log_of_same_call_count_once_in_either_order(make_feeder, reply_on_span):
    span_and_log = [
        make_span_batch(make_span("1", make_messages("no"), reply_on_span)),
        make_log_batch(make_log_record("1", make_messages("no"), "Sorry?")),
    ]
    for records in (span_and_log, span_and_log[::-1]):
        assert make_feeder("otel")(*records).texts == ["no", "Sorry?"]


def test_batch_with_several_conversations_is_sorted_by_start_time(make_feeder):
    later_span = make_span("3", make_messages("a", "b", "c"), "d", time=START_TIME + 9)
    feeder = make_feeder("otel")(
        make_span_batch(
            later_span,
            make_span("2", make_messages("x"), "y", "other", time=START_TIME + 4),
            make_span("1", make_messages("a"), "b"),
        )
    )
    assert [(turn.conversation_id[0], turn.text) for turn in feeder.turns] == list(
        zip("ccoocc", "abxycd", strict=True)
    )


def test_legacy_events_are_parsed_and_require_conversation_id(make_feeder):
    def make_legacy_batch(conversation):
        bodies = {"gen_ai.user.message": {"content": "a"}, "gen_ai.choice": {"message": {"content": "b"}}}
        attributes = encode_otlp_attributes({"gen_ai.conversation.id": conversation})
        return make_log_batch(
            *(
                {"eventName": name, "spanId": "1", "body": encode_otlp_value(body), "attributes": attributes}
                for name, body in bodies.items()
            )
        )

    assert make_feeder("otel")(make_legacy_batch("c")).speaker_text_pairs == [("user", "a"), ("system", "b")]
    with pytest.raises(InvalidRecordError, match=r"gen_ai\.conversation\.id is missing"):
        make_feeder("otel")(make_legacy_batch(None))
