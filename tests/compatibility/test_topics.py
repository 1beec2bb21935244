"""The records that the release left in Kafka topics load completely."""

import json

import pytest

from emowatch.domain.events import parse_event
from emowatch.domain.records import parse_record
from emowatch.kafka.dead_letters import DeadLetter
from tests.compatibility.released import assert_contains, assert_round_trip, read_json_lines, read_lines


@pytest.mark.parametrize("kind", ["turn", "call", "slots", "ending", "silence"])
def test_internal_records_keep_every_key_and_value(kind):
    lines = [line for line in read_lines("records.jsonl") if json.loads(line)["kind"] == kind]
    assert_round_trip(parse_record, lines)


@pytest.mark.parametrize("event_type", ["emotion", "satisfaction", "alert", "summary"])
def test_events_keep_every_key_and_value(event_type):
    lines = [line for line in read_lines("events.jsonl") if json.loads(line)["type"] == event_type]
    assert_round_trip(parse_event, lines)


def test_dead_letter_keeps_every_key_and_value():
    (line,) = read_lines("dead_letters.jsonl")
    record = DeadLetter.model_validate_json(line).to_producer_record("dead-letters")
    assert_contains(json.loads(record.value), json.loads(line))


def test_queued_turn_gives_the_released_dead_letter():
    (expected,) = read_json_lines("dead_letters.jsonl")
    turn = parse_record(read_lines("records.jsonl")[0])
    record = DeadLetter.from_rejected_turn(turn, expected["reason"]).to_producer_record("dead-letters")
    assert_contains(json.loads(record.value), expected)
