"""Tests of the events' content, through the Python API."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from emowatch import Monitor, Turn, limits
from emowatch.errors import EngineUnavailableError
from emowatch.monitor.batch import MIN_CONVERSATIONS_FOR_TWO_THREADS
from emowatch.settings import Settings
from tests.support.dialogue import (
    NOW,
    accept_turns,
    filter_events,
    make_system_turn,
    make_user_turn,
    summarize_alerts,
)
from tests.support.fakes import MANIFEST, FakeEngine

SPANISH_TEXT = "Hola, necesito cambiar la fecha de mi pedido porque no estoy en casa"


def test_user_turns_get_an_emotion_and_system_turns_a_forecast(monitor):
    emotion, forecast = monitor.observe(
        [Turn(**make_user_turn("that's wrong", turn_id="1")), make_system_turn("Friday it is")]
    )
    assert (emotion.type, emotion.conversation_id, emotion.turn_id) == ("emotion", "c", "1")
    assert (emotion.emotion, emotion.valence, emotion.elicitor) == ("dissatisfied", "negative", "operator")
    assert emotion.confidence == max(emotion.probabilities.values())
    assert sum(emotion.probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert (forecast.type, forecast.turn_id, forecast.risk, forecast.model) == (
        "satisfaction",
        "#2",
        0.05,
        "fake-1",
    )


def test_mood_weights_recent_turns_most(monitor):
    texts = ["hello", "wrong", "wrong", "thanks", "thanks"]
    events = filter_events("emotion", monitor.observe(map(make_user_turn, texts)))
    assert [round(event.mood, 1) for event in events] == [0, -0.3, -0.4, 0, 0.3]
    assert [event.trend for event in events] == ["steady", "falling", "falling", "rising", "rising"]


def test_events_keep_turn_order_and_inference_is_batched_across_conversations(monitor, engine):
    events = monitor.observe(
        [
            make_user_turn("a1", "a"),
            make_user_turn("a2", "a"),
            make_user_turn("a3", "a"),
            make_user_turn("b1", "b"),
        ]
    )
    assert [(event.conversation_id, event.turn_id) for event in events] == [
        ("a", "#1"),
        ("a", "#2"),
        ("a", "#3"),
        ("b", "#1"),
    ]
    assert [[model_input.text for model_input in call] for call in engine.calls] == [
        ["a1", "b1"],
        ["a2"],
        ["a3"],
    ]


def test_turns_are_deduplicated_by_speaker_and_id_not_by_text(monitor):
    first_events = monitor.observe(
        [
            make_user_turn("no", turn_id=1),
            make_system_turn("no", turn_id=1),
            make_user_turn("no", turn_id=1),
            make_user_turn("no"),
            make_user_turn("no"),
        ]
    )
    assert [event.turn_id for event in first_events] == ["1", "1", "#3", "#4"]
    assert len({event.id for event in first_events}) == 4
    assert monitor.observe(make_user_turn("edited", turn_id=1)) == []


def test_slots_persist_until_replaced_and_tags_are_merged(monitor, engine):
    events = monitor.observe(
        [
            make_system_turn("when?", state={"day": "monday"}, tags={"queue": "sales", "bot": "a"}),
            make_user_turn("friday", tags={"queue": "billing"}),
            make_user_turn("never mind", state={}),
        ]
    )
    assert events[0].tags == {"queue": "sales", "bot": "a"}
    assert (events[1].state, events[1].tags) == ({"day": "monday"}, {"queue": "billing", "bot": "a"})
    assert (events[1].tracked_slots, events[2].state) == (None, {})
    assert [call[0].slots for call in engine.calls] == [("day",), ("day",), ()]


def test_tag_count_is_limited_when_every_turn_adds_a_tag(monitor):
    events = monitor.observe(make_user_turn("hi", tags={f"tag{index}": "x"}) for index in range(100))
    assert len(events[-1].tags) == limits.MAX_TAGS
    assert {"tag0", "tag99"} <= events[-1].tags.keys()


def test_track_slots_setting_adds_tracked_slots(engine):
    (event,) = Monitor(Settings(track_slots=True), engine=engine).observe(make_user_turn("on friday"))
    assert (event.tracked_slots, event.state) == (["day"], {})


def test_engine_and_store_receive_only_redacted_text(monitor, engine):
    monitor.observe(make_user_turn("write to sam@example.com"))
    assert engine.calls[0][0].text == monitor.transcript("c")[0].text == "write to [email]"


def test_late_turn_is_scored_flagged_and_sorted_by_timestamp(monitor):
    turns = [
        make_user_turn("second", timestamp=NOW - 10),
        make_system_turn("untimed"),
        make_user_turn("first", timestamp=NOW - 20),
        make_user_turn("third", timestamp=NOW - 10),
    ]
    assert [event.flags for event in monitor.observe(turns)] == [[], [], ["late"], []]
    assert [entry.text for entry in monitor.transcript("c")] == ["first", "second", "third", "untimed"]


def test_future_timestamp_does_not_flag_later_turns_as_late(monitor):
    events = monitor.observe(
        [make_user_turn("a", timestamp="2999-01-01T00:00:00Z"), make_user_turn("b", timestamp=NOW - 5)]
    )
    assert [(event.timestamp.timestamp(), event.flags) for event in events] == [(NOW, []), (NOW - 5, [])]


def test_unsupported_language_gets_no_score_alert_or_mood_change(monitor):
    previous_event, spanish_event, reply_event, next_event = monitor.observe(
        [
            make_user_turn("thanks"),
            make_user_turn(SPANISH_TEXT),
            make_system_turn("sorry, what?"),
            make_user_turn("Where is my parcel?"),
        ]
    )
    assert (spanish_event.emotion, spanish_event.confidence, spanish_event.probabilities) == (None, None, {})
    assert (spanish_event.flags, spanish_event.mood) == (["unsupported_language"], previous_event.mood)
    assert (reply_event.risk, next_event.emotion) == (None, "neutral")


def test_model_with_only_an_emotion_head_is_supported():
    engine = FakeEngine(dataclasses.replace(MANIFEST, heads={"emotion": MANIFEST.heads["emotion"]}))
    events = Monitor(Settings(track_slots=True), engine=engine).observe(
        [make_system_turn("sorry"), make_user_turn("human, idiot")]
    )
    assert [event.type for event in events] == ["emotion", "alert"]
    assert (events[0].emotion, events[0].elicitor, events[0].flags) == ("abusive", None, [])


def test_last_turn_resolves_alerts_and_emits_a_summary(monitor):
    turns = [
        make_user_turn("idiot", timestamp=NOW - 9),
        make_system_turn("ok"),
        make_user_turn("get me a human"),
        make_user_turn("thanks", end=True),
    ]
    *_, last_event, abuse_alert, human_alert, summary = monitor.observe(turns)
    assert summarize_alerts([abuse_alert, human_alert]) == [
        ("abuse", "resolved", ["#1"]),
        ("wants_human", "resolved", ["#3"]),
    ]
    assert (summary.reason, summary.turns, summary.user_turns, summary.mood) == ("end", 4, 3, last_event.mood)
    assert summary.emotions == {"abusive": 1, "neutral": 1, "satisfied": 1}
    assert (summary.alerts, summary.started.timestamp()) == ({"abuse": 1, "wants_human": 1}, NOW - 9)


def test_turn_after_the_end_resets_state_but_keeps_deduplication_keys(monitor, engine):
    old_turn = make_user_turn("idiot", turn_id=1, tags={"queue": "a"}, state={"day": "monday"}, end=True)
    first_events = monitor.observe(old_turn)
    event, summary = monitor.observe([old_turn, make_user_turn("thanks", turn_id=2, end=True)])
    assert (event.tags, event.state, engine.calls[-1][0].memory) == ({}, {}, b"")
    assert (summary.turns, summary.alerts, summary.mood > 0) == (1, {}, True)
    assert summary.id != first_events[-1].id


def test_turns_over_the_limit_are_rejected_before_inference_except_the_last(monitor, engine, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TURNS", 3)
    result = monitor.save_batch(
        accept_turns(
            *[make_user_turn("spam")] * 50, make_user_turn("hi", "other"), make_user_turn("bye", end=True)
        )
    )
    assert [rejection.kind for rejection in result.rejected] == ["too_many_turns"] * 47
    assert sum(map(len, engine.calls)) == 5
    assert result.events[-1].turns == 4


def test_invalid_turn_prevents_scoring_of_its_whole_batch(monitor):
    with pytest.raises(ValueError, match="speaker"):
        monitor.observe([make_user_turn("hi"), make_user_turn("hi") | {"speaker": "narrator"}])
    assert monitor.transcript("c") == []


def test_monitor_is_thread_safe(monitor):
    with ThreadPoolExecutor(8) as pool:
        events = list(pool.map(lambda _: monitor.observe(make_user_turn("hi"))[0], range(100)))
    assert len({event.turn_id for event in events}) == 100


def test_default_store_is_temporary_and_events_are_reproducible(tmp_path, monkeypatch):
    for variable in ("HOME", "XDG_DATA_HOME", "TMPDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    turn = make_user_turn("idiot", turn_id=1, timestamp="2026-01-01T00:00:00Z")
    first_events, second_events = (Monitor(engine=FakeEngine()).observe(turn) for _ in range(2))
    assert first_events == second_events != []
    assert list(tmp_path.iterdir()) == []


def test_data_directory_persists_state_between_monitors(tmp_path, monkeypatch):
    monkeypatch.setenv("EMOWATCH_DATA_DIR", str(tmp_path))
    for expected in ("#1", "#2"):
        with Monitor(engine=FakeEngine()) as monitor:
            assert monitor.observe(make_user_turn("hi"))[0].turn_id == expected


def make_large_batch(*texts):
    """Return a turn for each of `texts`, in enough conversations to need two threads."""
    return [
        make_user_turn(text, f"c-{index}", turn_id=turn_id)
        for turn_id, text in enumerate(texts)
        for index in range(MIN_CONVERSATIONS_FOR_TWO_THREADS + 1)
    ]


def test_two_thread_batch_matches_sequential_processing(monitor, clock):
    turns = make_large_batch("hello", "wrong", "poison", "idiot")
    with Monitor(engine=FakeEngine(), clock=clock) as reference_monitor:
        assert monitor.observe(turns) == [
            event for turn in turns for event in reference_monitor.observe(turn)
        ]


@pytest.mark.parametrize("failure", ["outage", "new model"])
def test_failure_in_one_thread_discards_the_results_of_both(clock, failure):
    turns, call_counter = make_large_batch("hello", "wrong", "idiot"), count()

    class FailingEngine(FakeEngine):
        def step(self, inputs):
            if next(call_counter) == 3:
                if failure == "outage":
                    raise EngineUnavailableError
                self.set_served_version("2")
            return super().step(inputs)

    with Monitor(engine=FailingEngine(), clock=clock) as monitor:
        if failure == "outage":
            with pytest.raises(EngineUnavailableError):
                monitor.observe(turns)
        events = monitor.observe(turns)
        with Monitor(engine=FakeEngine(monitor.engine.manifest), clock=clock) as reference_monitor:
            assert events == reference_monitor.observe(turns)
