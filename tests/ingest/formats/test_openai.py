"""The `openai` input format."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch.errors import InvalidRecordError
from emowatch.ingest.sources import SourceRegistry
from emowatch.monitor.state import ConversationState
from emowatch.settings import Settings
from tests.support.feed import RecordFeeder
from tests.support.writers import START_TIME, make_messages, make_openai_call

TOOL_CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "t"}]}
TOOL_RESULT = {"role": "tool", "content": "you idiot"}


def test_text_parts_are_joined_and_other_parts_ignored(make_feeder):
    parts = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {}},
        {"type": "text", "text": "here"},
    ]
    feeder = make_feeder("openai")(
        make_openai_call(make_messages(parts, "I see.", [{"type": "input_audio", "text": "no"}]))
    )
    assert feeder.texts == ["Look\nhere", "I see."]


def test_prompts_tool_results_and_textless_tool_calls_are_not_turns(make_feeder):
    history = [
        {"role": role, "content": "idiot"} for role in ("system", "developer", "function")
    ] + make_messages("hello")
    tool_call_with_text = TOOL_CALL | {"content": "One moment."}
    feeder = make_feeder("openai")(
        make_openai_call(history, TOOL_CALL),
        make_openai_call([*history, TOOL_CALL, TOOL_RESULT], tool_call_with_text),
    )
    feeder(make_openai_call([*history, TOOL_CALL, TOOL_RESULT, tool_call_with_text, TOOL_RESULT], "Done."))
    assert feeder.speaker_text_pairs == [("user", "hello"), ("system", "One moment."), ("system", "Done.")]


def test_call_adds_trailing_user_messages_and_reply(make_feeder):
    history = [*make_messages("an example", "its answer", "one"), *make_messages("two")]
    assert make_feeder("openai")(make_openai_call(history, "reply")).texts == ["one", "two", "reply"]


def test_request_only_logs_add_every_unseen_turn(make_feeder):
    texts = ["a", "b", "no", "sorry", "no", "sorry", "no"]
    feeder = make_feeder("openai")(
        *(make_openai_call(make_messages(*texts[:index])) for index in (3, 5, 5, 3, 7))
    )
    assert feeder.texts == texts


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    exchanges=st.lists(
        st.tuples(st.sampled_from(["no", "yes"]), st.sampled_from(["Sorry?", "Fine."]), st.integers(0, 2)),
        min_size=1,
        max_size=12,
    ),
    window=st.sampled_from([1, 2, 3, 4, 7, 100]),
    replies_logged=st.booleans(),
)
def test_each_turn_counts_once_despite_repetition_truncation_and_retries(exchanges, window, replies_logged):
    feeder, texts = RecordFeeder(SourceRegistry(Settings())["openai"]), []
    for user_text, reply, failure_count in exchanges:
        # Without logged replies, a truncated history of identical messages looks like a retry.
        history = make_messages(*texts, user_text)[-window if replies_logged else 0 :]
        feeder(
            *[make_openai_call(history, status="failure" if replies_logged else None)] * failure_count,
            make_openai_call(history, reply if replies_logged else None),
        )
        texts += [user_text, reply]
    feeder.monitor.close()
    assert feeder.texts == (texts if replies_logged else texts[:-1])


def test_truncated_request_only_history_is_aligned(make_feeder):
    texts = [text for index in range(30) for text in ("no", f"Is it {index}?")]
    assert (
        make_feeder("openai")(
            *(make_openai_call(make_messages(*texts[:index])[-3:]) for index in range(1, 60, 2))
        ).texts
        == texts[:-1]
    )


def test_repeated_identical_messages_all_count_and_call_history_is_bounded(make_feeder):
    feeder, history_sizes = make_feeder("openai"), []
    for index in range(1, 61):
        feeder(make_openai_call(make_messages("hello?") * index))
        history_sizes.append(
            len(
                ConversationState.from_json(
                    feeder.monitor.store.load_conversations({"c": []})["c"].state
                ).call_history.recent_fingerprints
            )
        )
    assert (len(feeder.texts), max(history_sizes)) == (60, 16)


def test_retry_of_failed_call_adds_only_reply_even_with_same_id(make_feeder):
    failed_call = make_openai_call(make_messages("no"), "An error page", id="same", status="failure")
    feeder = make_feeder("openai")(
        failed_call, failed_call, make_openai_call(make_messages("no"), "Sorry?", id="same")
    )
    assert feeder(make_openai_call(make_messages("no"), "Sorry?", id="next")).texts == [
        "no",
        "Sorry?",
        "no",
        "Sorry?",
    ]


def test_regenerated_reply_and_edited_message_add_only_changed_turns(make_feeder):
    feeder = make_feeder("openai")(
        make_openai_call(make_messages("a"), "b"), make_openai_call(make_messages("a", "b", "c"), "d")
    )
    feeder(
        make_openai_call(make_messages("a", "b", "c"), "d2"),
        make_openai_call(make_messages("a", "b", "c2"), "d3"),
    )
    assert feeder.texts == ["a", "b", "c", "d", "d2", "c2", "d3"]


@pytest.mark.parametrize(
    "order", [(0, 1, 3, 2), (1, 0, 2, 3), (3, 2, 1, 0), (0, 3, 1, 2), (0, 1, 2, 1, 3, 0)]
)
def test_reordered_or_duplicated_calls_add_each_turn_once(make_feeder, order):
    calls = [
        (make_messages("a"), TOOL_CALL),
        ([*make_messages("a"), TOOL_CALL, TOOL_RESULT], "b"),
        (make_messages("a", "b", "c"), "d"),
        (make_messages("a", "b", "c", "d", "e"), "f"),
    ]
    feeder = make_feeder("openai")(
        *(
            make_openai_call(*calls[index], id=f"call-{index}", startTime=START_TIME + index)
            for index in order
        )
    )
    assert sorted(feeder.texts) == list("abcdef")


def test_history_is_not_rescored_after_conversation_ends(make_feeder):
    feeder = make_feeder("openai")(make_openai_call(make_messages("idiot")))
    feeder.monitor.end_silent(0)
    assert feeder(make_openai_call(make_messages("idiot", "Sorry.", "fine"))).texts == [
        "idiot",
        "Sorry.",
        "fine",
    ]


def test_history_is_redacted_before_fingerprinting(make_feeder):
    feeder = make_feeder("openai")
    calls = [
        feeder.decode_record(
            make_openai_call(make_messages(f"I'm {name}@example.com", "ok", "so?"), "Yes.", id="x")
        )
        for name in "ab"
    ]
    assert calls[0] == calls[1]


def test_timestamps_and_ids_come_from_call_and_other_call_types_are_skipped(make_feeder):
    call = make_openai_call(
        make_messages("a"),
        "b",
        startTime=START_TIME + 0.5,
        endTime=START_TIME + 2,
        metadata={"conversation_id": 17},
    )
    feeder = make_feeder("openai")(
        call,
        {"call_type": "embedding", "messages": "idiot"},
        make_openai_call(make_messages("redacted-by-litellm")),
    )
    assert [(turn.conversation_id, turn.timestamp.timestamp() - START_TIME) for turn in feeder.turns] == [
        ("17", 0.5),
        ("17", 2),
    ]
    assert feeder.skipped_count == 2


def test_user_field_is_conversation_id_only_when_mapped(make_feeder):
    call = {"messages": make_messages("hello"), "user": "kim"}
    with pytest.raises(InvalidRecordError, match=r"metadata\.conversation_id or trace_id\) is missing"):
        make_feeder("openai")(call)
    assert make_feeder("openai", map={"conversation_id": "user"})(call).events[0].conversation_id == "kim"
