"""Tests of crashes, races, outages, idle timeouts and model changes, on both stores."""

import pytest

from emowatch import Monitor
from emowatch.errors import EngineUnavailableError, StoreError
from emowatch.model.engine import InferenceResult
from emowatch.monitor.batch import MEMORY_REBUILD_TURNS
from emowatch.monitor.state import ConversationState, TranscriptEntry
from emowatch.stores.interfaces import ConversationUpdate, TranscriptRow
from tests.support.dialogue import (
    NOW,
    accept_turns,
    filter_events,
    make_system_turn,
    make_user_turn,
    save_and_publish,
    summarize_alerts,
)
from tests.support.fakes import FakeEngine

SECONDS_PER_HOUR = 3600


@pytest.fixture
def create_worker(open_store, clock):
    """Return a function that creates another monitor on the same store."""
    return lambda engine=None: Monitor(store=open_store(), engine=engine or FakeEngine(), clock=clock)


def fail_to_publish(events):
    raise ConnectionError


def test_crash_before_publish_loses_no_events_and_counts_the_turn_once(create_worker):
    batch, published_events = accept_turns(make_user_turn("idiot", turn_id=1, end=True)), []
    with pytest.raises(ConnectionError):
        save_and_publish(create_worker(), batch, fail_to_publish)
    result = save_and_publish(create_worker(), batch, published_events.extend)
    assert [event.type for event in published_events] == ["emotion", "alert", "alert", "summary"]
    assert (result.recovered_events, result.events, result.duplicates) == (published_events, [], batch)
    save_and_publish(create_worker(), batch, fail_to_publish)  # The outbox is empty.


def test_mark_published_keeps_the_outbox_of_a_newer_batch(create_worker):
    monitor = create_worker()
    older_result = monitor.save_batch(accept_turns(make_user_turn("hello", turn_id=1)), use_outbox=True)
    newer_batch = accept_turns(make_user_turn("thanks", turn_id=2))
    monitor.save_batch(newer_batch, use_outbox=True)
    monitor.mark_published(older_result)
    result = monitor.save_batch(newer_batch, use_outbox=True)
    assert [event.turn_id for event in result.outbox_events] == ["1", "2"]


def test_stalled_worker_cannot_overwrite_newer_state(create_worker):
    batch, published_events = (
        accept_turns(make_user_turn("wrong", turn_id=1), make_user_turn("thanks", turn_id=2)),
        [],
    )

    class StallingEngine(FakeEngine):
        def step(self, inputs):
            save_and_publish(create_worker(), batch, published_events.extend)
            return super().step(inputs)

    stalled_worker = create_worker(StallingEngine())
    result = save_and_publish(stalled_worker, batch[:1], published_events.extend)
    assert (result.conflict_count, result.duplicates) == (1, batch[:1])
    assert [event.turn_id for event in published_events] == ["1", "2"]
    assert stalled_worker.end_silent(0)[-1].turns == 2


def test_failing_turn_is_rejected_without_failing_its_batch(create_worker):
    monitor = create_worker()
    batch = accept_turns(
        make_user_turn("hi", "a"),
        make_user_turn("secret poison", "b", turn_id=1),
        make_user_turn("hi", "c"),
        make_user_turn("next", "b"),
    )
    result = monitor.save_batch(batch)
    assert [event.conversation_id for event in result.events] == ["a", "c", "b"]
    ((turn, kind, reason),) = result.rejected
    assert (turn, kind, "secret" in reason) == (batch[1], "model_failed", False)
    assert monitor.observe(make_user_turn("corrected", "b", turn_id=1)) != []


@pytest.mark.parametrize("failure", [RuntimeError("broken"), EngineUnavailableError("down"), float("nan")])
def test_engine_failing_on_every_input_is_an_outage_and_rejects_no_turn(create_worker, failure):
    class BrokenEngine(FakeEngine):
        def step(self, inputs):
            if isinstance(failure, Exception):
                raise failure
            return [InferenceResult({"emotion": [failure] * 7}, b"")] * len(inputs)

    batch = accept_turns(make_user_turn("hi", "a", turn_id=1), make_user_turn("hi", "b", turn_id=1))
    with pytest.raises(EngineUnavailableError):
        create_worker(BrokenEngine()).save_batch(batch)
    assert len(create_worker().save_batch(batch).events) == 2


def test_transient_engine_error_rejects_no_turn(create_worker):
    class FlakyEngine(FakeEngine):
        remaining_failures = 1

        def step(self, inputs):
            self.remaining_failures -= 1
            if self.remaining_failures >= 0:
                raise MemoryError
            return super().step(inputs)

    assert len(create_worker(FlakyEngine()).observe(make_user_turn("hi"))) == 1


def test_idle_timeout_from_several_workers_gives_one_summary(create_worker, clock):
    create_worker().observe([make_user_turn("idiot"), make_user_turn("bye", "ended", end=True)])
    clock.now += 29 * 60
    assert list(create_worker().iter_idle_timeouts()) == []
    clock.now += 60
    timeout_records = [*create_worker().iter_idle_timeouts(), *create_worker().iter_idle_timeouts()]
    events = (
        create_worker().save_batch(timeout_records).events
        + create_worker().save_batch(timeout_records).events
    )
    assert summarize_alerts(events) == [("abuse", "resolved", ["#1"])]
    assert [(event.conversation_id, event.reason) for event in filter_events("summary", events)] == [
        ("c", "silence")
    ]
    assert list(create_worker().iter_idle_timeouts()) == []


def test_turn_before_its_idle_timeout_record_keeps_the_conversation_open(create_worker, clock):
    monitor = create_worker()
    monitor.observe(make_user_turn("hello"))
    clock.now += SECONDS_PER_HOUR
    timeout_records = list(monitor.iter_idle_timeouts())
    assert [
        event.type
        for event in monitor.save_batch([*accept_turns(make_user_turn("back")), *timeout_records]).events
    ] == ["emotion"]
    clock.now += SECONDS_PER_HOUR
    assert [summary.turns for summary in monitor.end_silent()] == [2]


def test_stale_idle_timeout_does_not_end_a_restarted_conversation(create_worker):
    monitor = create_worker()
    monitor.observe(make_user_turn("hello"))
    (timeout_record,) = monitor.iter_idle_timeouts(0)
    events = monitor.save_batch(
        [timeout_record, *accept_turns(make_user_turn("hello again")), timeout_record]
    ).events
    assert [event.type for event in events] == ["summary", "emotion"]


def test_idle_timeout_ends_more_conversations_than_one_page(create_worker):
    monitor = create_worker()
    monitor.observe(make_user_turn("hi", f"c{index}") for index in range(1100))
    assert (
        len(list(monitor.iter_idle_timeouts(0)))
        == len({summary.id for summary in monitor.end_silent(0)})
        == 1100
    )


def test_conversation_expires_24_hours_after_its_last_turn_arrived(create_worker, clock):
    monitor = create_worker()
    (first_event,) = monitor.observe(
        make_user_turn("hello", turn_id=1, timestamp=NOW - 1000 * SECONDS_PER_HOUR)
    )
    clock.now += 23 * SECONDS_PER_HOUR
    monitor.end_silent()
    assert len(monitor.transcript("c")) == 1
    clock.now += SECONDS_PER_HOUR
    monitor.end_silent()
    assert monitor.transcript("c") == []
    (second_event,) = monitor.observe(make_user_turn("hello", turn_id=1, timestamp=clock.now))
    assert second_event.id != first_event.id


@pytest.mark.parametrize("turn_count", [3, 40])
@pytest.mark.parametrize("restart", [False, True])
def test_model_change_rebuilds_memory_from_the_last_turns(create_worker, turn_count, restart):
    history = [
        (make_user_turn, make_system_turn)[index % 2](f"turn {index}", state={f"slot{index}": 1})
        for index in range(turn_count)
    ]
    monitor = create_worker()
    monitor.observe([make_user_turn("an earlier conversation", end=True), *history])
    monitor.engine.set_served_version("2")
    if restart:
        monitor = create_worker(FakeEngine(monitor.engine.served_manifest))
    (event,) = monitor.observe(make_user_turn("and now?"))
    reference_monitor = Monitor(engine=FakeEngine(monitor.engine.manifest))
    reference_monitor.observe([*history[-MEMORY_REBUILD_TURNS:], make_user_turn("and now?")])
    assert monitor.engine.calls[-1] == reference_monitor.engine.calls[-1]
    assert event.model == "fake-2"
    monitor.engine.calls.clear()
    monitor.observe(make_user_turn("once more"))
    assert len(monitor.engine.calls) == 1
    assert monitor.end_silent(0)[-1].turns == turn_count + 2


def test_state_size_does_not_grow_with_the_turn_count(create_worker):
    monitor = create_worker()

    def measure_state_size_after(turn_count):
        monitor.observe(
            (make_user_turn("idiot, get a human"), make_system_turn("sorry"))[index % 2]
            for index in range(turn_count)
        )
        return len(monitor.store.load_conversations({"c": []})["c"].state)

    early_size = measure_state_size_after(200)
    assert measure_state_size_after(1800) < early_size + 50


FORMAT_1_STATE = b"""{"format":1,"position":7,"arrived":1800000000.0,"turns":1,"user_turns":1,
"started":"2027-01-15T08:00:00Z","latest":"2027-01-15T08:00:00Z","latest_stamped":null,"last_event":"e",
"model":"0","unreadable":false,"tags":{"queue":"a"},"state":{"day":"monday"},
"mood":{"level":-0.4,"earlier":[0.0,0.0]},"emotions":{"abusive":1},"alerts":{"abuse":1},
"watches":{"abuse":{"matches":[[1,1800000000.0,"m"]],"cools_at":0.0,
"episode":{"id":"f","description":"","severity":"critical","turn_ids":["m"],"misses":0}}}}"""
FORMAT_1_ENTRY = b"""{"format":1,"position":7,"turn_id":"m","speaker":"user","text":"idiot",
"timestamp":"2027-01-15T08:00:00Z","slots":["day"],"flags":[],"mood":-0.4,"emotion":"abusive",
"confidence":0.9,"elicitor":"operator","risk":null}"""


def test_format_1_records_remain_readable(create_worker):
    monitor = create_worker()
    rows = [TranscriptRow(7, b"", FORMAT_1_ENTRY)]
    monitor.store.save_conversations(
        [ConversationUpdate("c", 0, FORMAT_1_STATE, b"0:old", b"", rows, True, NOW, SECONDS_PER_HOUR)]
    )
    event, resolved, summary = monitor.observe(make_user_turn("hello", end=True))
    assert (event.turn_id, event.state, round(event.mood, 2)) == ("#8", {"day": "monday"}, -0.24)
    assert (resolved.episode, summary.emotions) == ("f", {"abusive": 1, "neutral": 1})


@pytest.mark.parametrize("record_class", [ConversationState, TranscriptEntry])
def test_record_with_a_later_format_raises_store_error(record_class):
    with pytest.raises(StoreError, match="format 2"):
        record_class.from_json(b'{"format":2}')
