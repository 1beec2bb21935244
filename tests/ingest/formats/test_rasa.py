"""The `rasa` input format."""

from itertools import permutations

import pytest

from emowatch import limits
from tests.support.writers import START_TIME, make_rasa_event


def make_user_event(text, **fields):
    return make_rasa_event("user", text=text, **fields)


def make_slot_event(name, value):
    return make_rasa_event("slot", name=name, value=value)


def get_states(feeder):
    return [event.state for event in feeder.get_events_of_type("emotion")]


def test_reordered_events_lose_no_turn_and_late_session_start_is_ignored(make_feeder):
    events = [
        make_rasa_event("session_started", time=START_TIME),
        make_user_event("hello", time=START_TIME + 1),
        make_rasa_event("bot", text="Hi.", time=START_TIME + 2),
        make_user_event("wrong", time=START_TIME + 3),
    ]
    for order in permutations(events):
        feeder = make_feeder("rasa")(make_user_event("another", sender="d"), *order)
        assert [entry.text for entry in feeder.monitor.transcript("c")] == ["hello", "Hi.", "wrong"]
        assert feeder.get_events_of_type("summary") == []


def test_turn_is_scored_immediately_and_slot_changes_apply_to_next_turn(make_feeder):
    feeder = make_feeder("rasa")(make_user_event("Friday, for two"))
    assert get_states(feeder) == [{}]
    feeder(
        make_slot_event("day", "Friday"),
        make_slot_event("people", 2),
        make_slot_event("phone", "+44 20 7946 0958"),
        make_user_event("a"),
    )
    feeder(
        make_slot_event("day", None),
        make_slot_event("phone", ""),
        make_user_event("b"),
        make_rasa_event("reset_slots"),
        make_user_event("c"),
    )
    assert get_states(feeder)[1:] == [{"day": "Friday", "people": 2, "phone": "[phone]"}, {"people": 2}, {}]
    assert [inference_input.slots for (inference_input,) in feeder.engine.calls] == [
        (),
        ("day", "people", "phone"),
        ("people",),
        (),
    ]


def test_incremental_slot_changes_stay_within_limits(make_feeder):
    feeder = make_feeder("rasa")(
        [make_slot_event(f"s{index}", 1) for index in range(limits.MAX_SLOTS + 5)], make_user_event("a")
    )
    feeder(make_slot_event("one", "x" * 40_000), make_slot_event("two", "y" * 40_000), make_user_event("b"))
    count_limited_state, size_limited_state = get_states(feeder)
    assert (
        len(count_limited_state),
        f"s{limits.MAX_SLOTS + 4}" in count_limited_state,
        list(size_limited_state),
    ) == (limits.MAX_SLOTS, True, ["two"])


@pytest.mark.parametrize("text", ["/affirm", '/inform{"day":"Friday"}', "/deny@0.8", "/SetSlots(day=Friday)"])
def test_button_payload_is_stored_but_not_scored(make_feeder, text):
    feeder = make_feeder("rasa")(make_user_event(text))
    assert (feeder.events, feeder.engine.calls) == ([], [])
    assert [(entry.text, entry.flags, entry.emotion) for entry in feeder.monitor.transcript("c")] == [
        (text, ["button"], None)
    ]


def test_external_trigger_is_skipped_and_similar_text_is_scored(make_feeder):
    ordinary_texts = ["/ what is this", "/help me you idiot", "EXTERNAL: that is what the label says"]
    feeder = make_feeder("rasa")(
        make_user_event("EXTERNAL: remind", metadata={"is_external": True}),
        *map(make_user_event, ordinary_texts),
    )
    assert (feeder.texts, len(feeder.get_events_of_type("emotion")), feeder.skipped_count) == (
        ordinary_texts,
        3,
        1,
    )


def test_buttons_do_not_affect_other_events_after_memory_rebuild(make_feeder):
    def collect_events(button_count):
        feeder = make_feeder("rasa")(
            make_user_event("wrong", message_id="a"), *[make_user_event("/deny")] * button_count
        )
        feeder.engine.set_served_version("2")
        feeder(
            make_user_event("wrong", message_id="b"),
            *[make_user_event("/deny")] * button_count,
            make_user_event("fine", message_id="c"),
        )
        return feeder(make_rasa_event("restart")).events

    assert collect_events(button_count=5) == collect_events(button_count=0)
    assert "dissatisfaction" in collect_events(button_count=5)[-1].alerts


def test_configured_intents_set_wants_human(make_feeder):
    feeder = make_feeder("rasa", wants_human=["handoff"])
    feeder(make_user_event("/affirm", sender="a"), make_user_event("/handoff", sender="b", message_id="m"))
    feeder(
        make_user_event(
            "put me through", sender="c", message_id="n", parse_data={"intent": {"name": "handoff"}}
        )
    )
    assert [
        (alert.conversation_id, alert.rule, alert.turn_ids) for alert in feeder.get_events_of_type("alert")
    ] == [
        ("b", "wants_human", ["m"]),
        ("c", "wants_human", ["n"]),
    ]
    assert [event.flags for event in feeder.get_events_of_type("emotion")] == [["wants_human"]]


def test_consecutive_bot_messages_are_context_turns_and_image_is_skipped(make_feeder):
    messages = [
        make_rasa_event("bot", text="One."),
        make_rasa_event("bot", text=None, data={"image": "x.png"}),
        make_rasa_event("agent", text="Two."),
    ]
    feeder = make_feeder("rasa")(*messages, make_user_event("ok"))
    assert (feeder.speaker_text_pairs, feeder.skipped_count) == (
        [("system", "One."), ("system", "Two."), ("user", "ok")],
        1,
    )
    for message in (messages[0], messages[2]):
        assert (
            make_feeder("rasa")(message, make_user_event("ok")).events[-1].confidence
            != feeder.events[-1].confidence
        )


@pytest.mark.parametrize("end_event", ["restart", "session_started"])
def test_end_event_clears_slots_and_emits_summary_only_after_turns(make_feeder, end_event):
    feeder = make_feeder("rasa")(
        make_slot_event("stale", 1),
        make_rasa_event(end_event),
        make_user_event("/restart"),
        make_rasa_event(end_event),
    )
    assert feeder.events == []
    feeder(
        make_slot_event("day", "Friday"),
        make_slot_event("name", "Kim"),
        make_user_event("idiot"),
        make_rasa_event(end_event),
        make_rasa_event(end_event),
    )
    feeder(make_slot_event("name", "Kim"), make_user_event("hello"))
    assert [(summary.reason, summary.turns) for summary in feeder.get_events_of_type("summary")] == [
        ("end", 1)
    ]
    assert get_states(feeder) == [{"day": "Friday", "name": "Kim"}, {"name": "Kim"}]
    assert abs(feeder.events[-1].mood) < 0.01


def test_rewound_turn_is_kept_and_deduplicated_by_message_id(make_feeder):
    feeder = make_feeder("rasa")(
        make_user_event("wrong", message_id="m"),
        make_rasa_event("rewind"),
        make_user_event("wrong", message_id="m", time=START_TIME + 9),
    )
    assert feeder.texts == ["wrong"]
    assert (
        feeder(make_user_event("wrong", message_id=None), make_user_event("wrong", message_id=None)).texts
        == ["wrong"] * 3
    )


def test_bot_and_channel_become_tags(make_feeder):
    assert make_feeder("rasa")(make_user_event("hi", input_channel="rest")).events[0].tags == {
        "source": "rasa",
        "bot": "net",
        "channel": "rest",
    }
