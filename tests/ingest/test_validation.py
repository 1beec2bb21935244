"""Validation and redaction of input records."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch import Monitor, limits
from emowatch.domain.events import parse_event
from emowatch.domain.records import IdleTimeoutRecord, parse_record
from emowatch.errors import InvalidRecordError
from emowatch.ingest.validation import accept_record
from tests.support.dialogue import NOW, make_user_turn
from tests.support.fakes import FakeEngine

REFERENCE_TIME = datetime(2027, 1, 2, 8, tzinfo=UTC)
REFERENCE_SECONDS = int(REFERENCE_TIME.timestamp())


def accept_single_turn(record, **options):
    value = record if isinstance(record, bytes) else json.dumps(record).encode()
    (turn,) = accept_record(value, received_time=NOW, **options)
    return turn


def make_nested_object(depth):
    return {"inner": make_nested_object(depth - 1)} if depth else "x"


@pytest.mark.parametrize(
    "timestamp",
    [
        "2027-01-02T08:00:00Z",
        "2027-01-02T09:00:00+01:00",
        "2027-01-02 08:00:00",
        REFERENCE_SECONDS,
        float(REFERENCE_SECONDS),
        str(REFERENCE_SECONDS),
        REFERENCE_SECONDS * 10**3,
        REFERENCE_SECONDS * 10**6,
        REFERENCE_SECONDS * 10**9,
    ],
)
def test_timestamp_representations_are_normalized_to_utc(timestamp):
    turn = accept_single_turn(make_user_turn("hi", timestamp=timestamp))
    assert (turn.timestamp.isoformat(), turn.has_producer_timestamp) == (REFERENCE_TIME.isoformat(), True)


@pytest.mark.parametrize(
    "timestamp",
    [
        None,
        "",
        0,
        -1,
        "1970-01-01T00:00:00Z",
        "0001-01-01T00:00:00+05:00",
        "9999-12-31T23:59:59-05:00",
        NOW + 61,
        1e300,
    ],
)
def test_unset_or_future_timestamp_is_replaced_by_receipt_time(timestamp):
    turn = accept_single_turn(make_user_turn("hi", timestamp=timestamp))
    assert (turn.timestamp.timestamp(), turn.has_producer_timestamp) == (NOW, False)


def test_field_values_are_coerced_and_empty_values_dropped():
    tags = {"vip": True, "tier": 2, "gone": None}
    state = {"day": "friday", "unset": None, "blank": "", "nan": float("nan"), "pets": 0, "parking": False}
    turn = accept_single_turn(
        make_user_turn(42, 17.0, turn_id=0, tags=tags, state=state, end=None, extra=[1])
        | {"speaker": "Customer"}
    )
    assert (turn.conversation_id, turn.speaker, turn.text, turn.turn_id) == ("17", "user", "42", "0")
    assert turn.tags == {"vip": "true", "tier": "2"}
    assert turn.state == {"day": "friday", "pets": 0, "parking": False}


def test_lone_surrogates_are_replaced():
    turn = accept_single_turn(
        make_user_turn("😠 cut \ud83d", "c\udc00", tags={"\ud83d": "\ud83d"}, state={"a": ["\ud83d"]})
    )
    assert (turn.text, turn.conversation_id) == ("😠 cut \ufffd", "c\ufffd")
    assert parse_record(turn.to_json()) == turn


def test_default_turn_ids_derive_from_record_id_not_text():
    value = json.dumps(
        [make_user_turn("no"), make_user_turn("no"), make_user_turn("no", turn_id="own")]
    ).encode()
    turns = accept_record(value, received_time=NOW, record_id="topic-0-7")
    assert [turn.turn_id for turn in turns] == ["topic-0-7/0", "topic-0-7/1", "own"]


def test_text_slots_and_tags_are_redacted_unless_disabled():
    state = {
        "card": 4111111111111111,
        "contacts": [{"sam@example.com": "+44 20 7946 0958"}],
        "order_id": 48213,
    }
    record = make_user_turn("I'm sam@example.com", tags={"customer": "sam@example.com"}, state=state)
    turn = accept_single_turn(record)
    assert (turn.text, turn.tags) == ("I'm [email]", {"customer": "[email]"})
    assert turn.state == {"card": "[card]", "contacts": [{"[email]": "[phone]"}], "order_id": 48213}
    assert accept_single_turn(record, redaction_enabled=False).state == state


def test_turn_at_every_limit_is_accepted():
    state = {f"slot{index}": "x" for index in range(limits.MAX_SLOTS - 1)} | make_nested_object(
        limits.MAX_NESTING_DEPTH
    )
    tags = {f"tag{index}": "x" * limits.MAX_TAG_CHARACTERS for index in range(limits.MAX_TAGS)}
    turn = accept_single_turn(
        make_user_turn(
            "x" * limits.MAX_TEXT_CHARACTERS, "c" * limits.MAX_ID_CHARACTERS, tags=tags, state=state
        )
    )
    assert (len(turn.text), turn.tags, turn.state) == (limits.MAX_TEXT_CHARACTERS, tags, state)


INVALID_RECORDS = {
    "not JSON": b'{"text": "secret',
    "not UTF-8 at byte 17": b'{"text": "secret\xe9"}',
    "should be a JSON object with": b'"secret"',
    "nested too deeply": b"[" * 100_000,
    "too many digits": b"9" * 5000,
    "over the limit of 1,048,576 bytes": b" " * (limits.MAX_RECORD_BYTES + 1),
    "conversation_id is missing; speaker is missing": {"text": "secret"},
    "conversation_id is empty": make_user_turn("secret", ""),
    "conversation_id is over the limit of 512": make_user_turn("secret", "c" * 513),
    "speaker should be 'user' or 'system'": make_user_turn("hi") | {"speaker": "secret"},
    "text should be a valid string": make_user_turn(["secret"]),
    "text is over the limit of 50,000": make_user_turn("secret" * 10_000),
    "timestamp should be ISO 8601": make_user_turn("hi", timestamp="secret"),
    "tags should be a JSON object": make_user_turn("hi", tags=["secret"]),
    "a name or value in tags should be a valid string": make_user_turn("hi", tags={"secret": ["secret"]}),
    "tags has 65 tags, and the limit is 64": make_user_turn("hi", tags=dict.fromkeys(range(65), "secret")),
    "state has 501 slots": make_user_turn("hi", state=dict.fromkeys(range(501), "secret")),
    "the limit is 65,536": make_user_turn("hi", state={"secret": "secret" * 11_000}),
    "state is nested more than 16": make_user_turn("hi", state=make_nested_object(17)),
    "item 2 of the list: text is missing": [
        make_user_turn("secret"),
        {"conversation_id": "c", "speaker": "user"},
    ],
}


@pytest.mark.parametrize("expected_error", INVALID_RECORDS)
def test_invalid_record_error_gives_cause_and_omits_customer_text(expected_error):
    with pytest.raises(InvalidRecordError, match=expected_error) as error:
        accept_single_turn(INVALID_RECORDS[expected_error])
    assert "secret" not in str(error.value)


def test_internal_record_round_trips_and_newer_format_is_rejected():
    record = IdleTimeoutRecord(conversation_id="c", position=3)
    assert parse_record(record.to_json()) == record
    with pytest.raises(InvalidRecordError):
        parse_record(record.to_json().replace(b'"format":1', b'"format":2'))


any_text = st.text(st.characters(exclude_categories=()), max_size=8)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(any_text, children, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from([*make_user_turn("hi"), "turn_id", "timestamp", "tags", "state", "end"]), any_json)
def test_arbitrary_field_value_is_rejected_or_its_events_round_trip(field, value):
    try:
        turn = accept_single_turn(make_user_turn("hi") | {field: value})
    except InvalidRecordError:
        return
    with Monitor(engine=FakeEngine()) as monitor:
        events = monitor.save_batch([parse_record(turn.to_json())]).events + monitor.end_silent(0)
    assert events[-1].type == "summary"
    assert [parse_event(event.to_json()) for event in events] == events
