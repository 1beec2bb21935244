"""Any split of a stream into batches, with any crash and redelivery, gives the same events and states."""

import itertools
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch import Monitor
from emowatch.domain.records import EndRecord, IdleTimeoutRecord, LlmCall, SlotChange, compute_fingerprint
from emowatch.stores.redis import RedisStore
from emowatch.stores.sqlite import SqliteStore
from tests.support.dialogue import NOW, accept_turns, make_user_turn, save_and_publish
from tests.support.fakes import FakeClock, FakeEngine

CONVERSATION_IDS = ["a", "b", "c"]
TEXTS = ["hello", "wrong", "idiot", "thanks", "a human", "sorry", "poison", "Мне нужна помощь с моим заказом"]
CRASH_POINTS = [
    None,
    None,
    "before load_conversations",
    "before save_conversations",
    "after save_conversations",
    "in publish",
    "before mark_published",
    "before ack",
]

turn_strategy = st.fixed_dictionaries(
    {
        "conversation_id": st.sampled_from(CONVERSATION_IDS),
        "speaker": st.sampled_from(["user", "user", "system"]),
        "text": st.sampled_from(TEXTS),
        "timestamp": st.none() | st.integers(int(NOW) - 900, int(NOW)),
        "state": st.sampled_from([None, {}, {"day": "friday"}]),
        "tags": st.sampled_from([{}, {"queue": "a"}, {"bot": "b"}]),
        "end": st.sampled_from([False] * 7 + [True]),
    }
)
message_strategy = st.lists(
    st.tuples(st.sampled_from(["user", "system"]), st.sampled_from(TEXTS)), min_size=1, max_size=4
)
key_prefixes = (f"run{index}" for index in itertools.count())


@st.composite
def generate_other_record(draw, conversation_id, record_id):
    """Generate a button turn, a slot change, an end record or an LLM call."""
    common_fields = {"conversation_id": conversation_id, "received_time": NOW, "id": record_id}
    match draw(st.sampled_from(["button", "slots", "ending", "call", "call"])):
        case "button":
            flags = draw(st.sampled_from([("button",), ("button", "wants_human")]))
            return accept_turns(make_user_turn("/agent", conversation_id, turn_id=record_id))[0].model_copy(
                update={"flags": flags}
            )
        case "slots":
            slots = draw(st.sampled_from([{}, {"day": None}, {"day": "monday"}, {"people": 2}]))
            return SlotChange(**common_fields, slots=slots, reset=not slots)
        case "ending":
            return EndRecord(**common_fields, timestamp=None)
    messages = draw(message_strategy)
    start_index = draw(st.integers(0, len(messages) - 1))
    call_turns = [
        make_user_turn(text, conversation_id, turn_id=f"{record_id}/{index}") | {"speaker": speaker}
        for index, (speaker, text) in enumerate(messages[start_index:])
    ]
    history_fingerprints = [compute_fingerprint(*message) for message in messages[:start_index]]
    return LlmCall(
        **common_fields,
        history_fingerprints=history_fingerprints,
        turns=accept_turns(*call_turns),
        ends_with_reply=draw(st.booleans()),
    )


@st.composite
def generate_stream(draw):
    """Generate records of each kind, duplicates, and idle timeouts that are current or one turn stale."""
    stream, idle_timeouts = [], {}
    for index, turn in enumerate(draw(st.lists(turn_strategy, min_size=5, max_size=30))):
        conversation_id = turn["conversation_id"]
        stream += accept_turns(turn | {"turn_id": index})
        extra_record = draw(st.sampled_from([None] * 3 + ["other"] * 3 + ["duplicate", 0, 1]))
        if extra_record == "duplicate":
            stream.append(draw(st.sampled_from(stream)))
        elif extra_record == "other":
            stream.append(draw(generate_other_record(conversation_id, f"other{index}")))
        elif extra_record is not None:
            idle_timeouts[len(stream)] = conversation_id, extra_record
    with Monitor(engine=FakeEngine(), clock=FakeClock()) as monitor:
        records = []
        for record_count, record in enumerate(stream, start=1):
            records.append(record)
            monitor.save_batch([record])
            if record_count in idle_timeouts:
                conversation_id, turn_lag = idle_timeouts[record_count]
                records.append(
                    IdleTimeoutRecord(
                        conversation_id=conversation_id,
                        position=len(monitor.transcript(conversation_id)) - turn_lag,
                    )
                )
    return records


class CrashError(Exception):
    pass


class FaultInjector:
    """A store proxy and a fake broker that raise `CrashError` at `crash_point`."""

    def __init__(self, store):
        self.store, self.crash_point, self.published_events = store, None, []

    def check_crash_point(self, point):
        if point == self.crash_point:
            raise CrashError

    def __getattr__(self, name):
        def call_store(*arguments):
            self.check_crash_point(f"before {name}")
            result = getattr(self.store, name)(*arguments)
            self.check_crash_point(f"after {name}")
            return result

        return call_store

    def publish(self, events):
        self.published_events += events[: len(events) // 2]
        self.check_crash_point("in publish")
        self.published_events += events[len(events) // 2 :]


def process_with_faults(monitor, records, injector):
    save_and_publish(monitor, records, injector.publish)
    injector.check_crash_point("before ack")


def collect_results(events, store):
    """Return each conversation's unique `events`, in order of first delivery, and its data in `store`."""
    bodies = list(dict.fromkeys((event.conversation_id, event.id, event.to_json()) for event in events))
    assert len(bodies) == len({event.id for event in events}), (
        "two events have the same id and different bodies"
    )
    conversations = store.load_conversations(dict.fromkeys(CONVERSATION_IDS, ()))
    return (
        sorted(bodies, key=lambda body: body[0]),
        {
            conversation_id: (loaded.state, loaded.memory, loaded.unpublished_events)
            for conversation_id, loaded in conversations.items()
        },
        store.load_transcripts(CONVERSATION_IDS, 1000),
        store.list_idle_conversations(NOW, 0, 10),
    )


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def create_empty_store(request):
    if request.param == "sqlite":
        return SqliteStore
    url = request.getfixturevalue("shared_redis").url
    return lambda: RedisStore(url, next(key_prefixes))


@pytest.mark.parametrize("crash_point", sorted(filter(None, CRASH_POINTS)))
def test_every_crash_point_is_reachable(crash_point):
    injector = FaultInjector(SqliteStore())
    injector.crash_point = crash_point
    with Monitor(store=injector, engine=FakeEngine()) as monitor, pytest.raises(CrashError):
        process_with_faults(monitor, accept_turns(make_user_turn("hello")), injector)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(stream=generate_stream(), data=st.data())
def test_any_batching_and_redelivery_match_one_sequential_pass(create_empty_store, stream, data):
    with Monitor(engine=FakeEngine(), clock=FakeClock()) as reference_monitor:
        events = [event for record in stream for event in reference_monitor.save_batch([record]).events]
        expected = collect_results(events, reference_monitor.store)

    injector, acknowledged_count, remaining_crashes = FaultInjector(create_empty_store()), 0, 8
    with Monitor(store=injector, engine=FakeEngine(), clock=FakeClock()) as monitor:
        while acknowledged_count < len(stream):
            injector.crash_point = data.draw(st.sampled_from(CRASH_POINTS)) if remaining_crashes else None
            remaining_crashes -= injector.crash_point is not None
            start_index = data.draw(st.integers(0, acknowledged_count))
            end_index = data.draw(st.integers(acknowledged_count + 1, len(stream)))
            with suppress(CrashError):
                process_with_faults(monitor, stream[start_index:end_index], injector)
                acknowledged_count = end_index
        assert collect_results(injector.published_events, injector.store) == expected
