"""Seeded test conversations, and the expected result of scoring them without faults."""

import json
import random
from collections import Counter, defaultdict
from typing import NamedTuple

from emowatch.monitor.core import Monitor
from emowatch.settings import Settings
from emowatch.stores.redis import RedisStore
from emowatch.stores.sqlite import SqliteStore
from tests.support.fakes import FakeEngine

START_TIMESTAMP = 1_700_000_000
SAMPLE_TEXTS = {
    "user": [
        "I need a table for two on Friday.",
        "That is the wrong day, I said Friday.",
        "Wrong again. Why is this so hard?",
        "You useless idiot.",
        "Let me talk to a human.",
        "Could you send the confirmation to ann@example.com?",
        "Great, thanks a lot!",
    ],
    "system": [
        "How can I help you?",
        "I have booked a table for Monday at seven.",
        "I am sorry, I did not understand that.",
        "Is there anything else that I can do for you?",
    ],
}


def make_turn(conversation_id, text="hello", speaker="user", **fields):
    return {"conversation_id": conversation_id, "speaker": speaker, "text": text, **fields}


def generate_conversations(conversation_count, turns_per_conversation, seed=0):
    """Return interleaved turns with explicit ids and timestamps. Every third conversation has an end flag."""
    rng = random.Random(seed)
    conversation_indexes = [
        conversation_index
        for conversation_index in range(conversation_count)
        for _ in range(turns_per_conversation)
    ]
    rng.shuffle(conversation_indexes)
    turn_counts = Counter()
    turns = []
    for turn_index, conversation_index in enumerate(conversation_indexes):
        turn_counts[conversation_index] += 1
        speaker = "user" if turn_counts[conversation_index] % 2 else "system"
        turns.append(
            make_turn(
                f"c{seed}-{conversation_index}",
                rng.choice(SAMPLE_TEXTS[speaker]),
                speaker,
                turn_id=f"t{turn_counts[conversation_index]}",
                timestamp=START_TIMESTAMP + turn_index,
                tags={"queue": f"q{conversation_index % 3}"},
                end=turn_counts[conversation_index] == turns_per_conversation and conversation_index % 3 == 0,
            )
        )
    return turns


class ScoringResult(NamedTuple):
    events: dict
    """Maps (conversation id, is an alert) to those events in order."""
    states: dict


def group_by_conversation(events):
    grouped = defaultdict(list)
    for event in events:
        grouped[event["conversation_id"], event["type"] == "alert"].append(event)
    return dict(grouped)


def compute_expected_result(turns, engine=None):
    """Score `turns` in-process with `engine`, which defaults to a `FakeEngine`."""
    with Monitor(Settings(), store=SqliteStore(), engine=engine or FakeEngine()) as monitor:
        events = [json.loads(event.to_json()) for event in monitor.observe(turns)]
        return ScoringResult(group_by_conversation(events), _load_states(monitor.store, turns))


def collect_result(pipeline, turns):
    """Drain `pipeline`, and return its events and the stored states of the conversations in `turns`."""
    pipeline.wait_until_drained()
    store = RedisStore(pipeline.redis.url, pipeline.settings["redis_prefix"])
    try:
        return ScoringResult(group_by_conversation(pipeline.get_events()), _load_states(store, turns))
    finally:
        store.close()


def assert_expected_result(pipeline, turns):
    actual, expected = collect_result(pipeline, turns), compute_expected_result(turns)
    assert actual.states == expected.states
    assert actual.events == expected.events
    assert pipeline.get_dead_letters() == []


def _load_states(store, turns):
    conversation_ids = sorted({turn["conversation_id"] for turn in turns})
    transcripts = store.load_transcripts(conversation_ids, len(turns))
    return {
        conversation_id: {
            "state": json.loads(conversation.state or "{}") | {"arrived": None},
            "memory": conversation.memory,
            "unpublished": conversation.unpublished_events,
            "transcript": [json.loads(entry) for entry in transcripts[conversation_id]],
        }
        for conversation_id, conversation in store.load_conversations(
            dict.fromkeys(conversation_ids, ())
        ).items()
    }
