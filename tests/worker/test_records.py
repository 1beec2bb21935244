"""Realistic, malformed and oversized producer records, processed by one shared worker."""

import json
import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer

from emowatch import limits
from tests.support.pipeline import Pipeline
from tests.support.servers import KafkaServer, RedisServer, wait_until
from tests.support.traffic import START_TIMESTAMP, make_turn

CUSTOMER_TEXT = "Zwartendijk"


@pytest.fixture(scope="module")
def pipeline():
    with (
        KafkaServer() as kafka,
        RedisServer() as redis,
        Pipeline(kafka, redis, inputs=("user", "bot")) as pipeline,
    ):
        pipeline.start_worker()
        yield pipeline


def encode_turn(*arguments, **fields):
    return json.dumps(make_turn(*arguments, **fields)).encode()


def drain_and_get_events(pipeline, conversation_id, event_type=None):
    pipeline.wait_until_drained()
    return [event for event in pipeline.get_events(event_type) if event["conversation_id"] == conversation_id]


def test_conversation_is_not_split_across_keys_topics_or_partitions(pipeline):
    user_topic, bot_topic = pipeline.inputs
    destinations = [
        (user_topic, None, 0),
        (bot_topic, b"\xff\x00", 1),
        (user_topic, b"another", 2),
        (bot_topic, b"keys", 3),
        (user_topic, None, 1),
    ]
    for index, (topic, key, partition) in enumerate(destinations):
        speaker = "user" if topic == user_topic else "system"
        value = encode_turn("keys", speaker=speaker, turn_id=index, end=index == 4)
        pipeline.send_record(value, topic, key=key, partition=partition)
        pipeline.wait_until_drained()  # Speakers alternate, and Kafka has no cross-partition order.
    events = drain_and_get_events(pipeline, "keys")
    assert [event.get("turn_id") for event in events] == ["0", "1", "2", "3", "4", None]
    assert (events[-1]["turns"], events[-1]["user_turns"]) == (5, 3)


def test_turns_are_deduplicated_by_turn_id_and_not_by_text(pipeline):
    pipeline.send_turns([make_turn("twice", "wrong", turn_id="m1")] * 2 + [make_turn("twice", "wrong")] * 2)
    pipeline.send_turns([make_turn("twice", "bye", end=True)])
    [summary] = drain_and_get_events(pipeline, "twice", "summary")
    assert summary["emotions"] == {"dissatisfied": 3, "neutral": 1}


def test_tombstones_lone_surrogates_and_empty_text_are_not_dead_lettered(pipeline):
    initial_count = len(pipeline.get_dead_letters())
    pipeline.send_record(None, key="odd")
    pipeline.send_turns([make_turn("odd", "cut off \ud83d"), make_turn("odd", "")])
    assert len(drain_and_get_events(pipeline, "odd", "emotion")) == 2
    assert len(pipeline.get_dead_letters()) == initial_count


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_records_are_decoded(pipeline, codec):
    producer = Producer({"bootstrap.servers": pipeline.kafka.address, "compression.type": codec})
    producer.produce(pipeline.inputs[0], encode_turn(codec, "thanks " * 500))
    assert producer.flush(30) == 0
    assert [event["emotion"] for event in drain_and_get_events(pipeline, codec)] == ["satisfied"]


def test_turn_timestamp_falls_back_to_record_timestamp_and_is_never_in_the_future(pipeline):
    timestamps = [
        START_TIMESTAMP + 100,
        (START_TIMESTAMP + 200) * 1000,
        "2023-11-14T22:18:20",
        START_TIMESTAMP,
        None,
        "2999-01-01T00:00:00Z",
    ]
    for timestamp in timestamps:
        pipeline.send_record(
            encode_turn("times", timestamp=timestamp), key="times", timestamp=(START_TIMESTAMP + 900) * 1000
        )
    pipeline.send_record(encode_turn("times"), key="times", timestamp=int(time.time() + 1800) * 1000)
    *events, last_event = drain_and_get_events(pipeline, "times")
    relative_seconds = [
        datetime.fromisoformat(event["timestamp"]).timestamp() - START_TIMESTAMP for event in events
    ]
    assert relative_seconds == [100, 200, 300, 0, 900, 900]
    assert [event["flags"] for event in events] == [[], [], [], ["late"], [], []]
    assert datetime.fromisoformat(last_event["timestamp"]) <= datetime.now(UTC)


def test_turn_after_end_starts_with_empty_state(pipeline):
    pipeline.send_turns([make_turn("again", "wrong", end=True), make_turn("again", "thanks", end=True)])
    summaries = drain_and_get_events(pipeline, "again", "summary")
    assert [summary["emotions"] for summary in summaries] == [{"dissatisfied": 1}, {"satisfied": 1}]


def test_invalid_record_is_dead_lettered_with_origin_and_without_text(pipeline):
    invalid_records = {
        "UTF-8": encode_turn("bad", CUSTOMER_TEXT).replace(b"dijk", b"dijk\xe9"),
        "not JSON": CUSTOMER_TEXT.encode(),
        "speaker": encode_turn("bad", CUSTOMER_TEXT, speaker=CUSTOMER_TEXT),
        "nested": b"[" * 100_000,
        f"{limits.MAX_TEXT_CHARACTERS:,} characters": encode_turn(
            "bad", CUSTOMER_TEXT * limits.MAX_TEXT_CHARACTERS
        )[:60_000]
        + b'"}',
        "tags": encode_turn(
            "bad", tags={f"{CUSTOMER_TEXT}{index}": "" for index in range(limits.MAX_TAGS + 1)}
        ),
        "model can't read": encode_turn("bad", f"poison, says {CUSTOMER_TEXT}"),
    }
    pipeline.wait_until_drained()
    [worker] = pipeline.workers
    initial_count, initial_metric = (
        len(pipeline.get_dead_letters()),
        worker.get_metric("emowatch_dead_letters_total"),
    )
    for value in invalid_records.values():
        pipeline.send_record(value, pipeline.inputs[1], partition=2, wait=False)
        pipeline.send_record(encode_turn("bad"), pipeline.inputs[1], partition=2, wait=False)
    assert len(drain_and_get_events(pipeline, "bad")) == len(invalid_records)

    dead_letters = sorted(pipeline.get_dead_letters(), key=lambda dead_letter: dead_letter["offset"])
    assert len(dead_letters) == initial_count + len(invalid_records)
    dead_letters = [
        dead_letter
        for dead_letter in dead_letters
        if (dead_letter["topic"], dead_letter["partition"]) == (pipeline.inputs[1], 2)
    ]
    for index, (dead_letter, expected_reason) in enumerate(zip(dead_letters, invalid_records, strict=True)):
        assert expected_reason in dead_letter["reason"]
        assert dead_letter["offset"] == dead_letters[0]["offset"] + 2 * index
    assert CUSTOMER_TEXT not in json.dumps(dead_letters) + worker.log + worker.get_endpoint("/metrics")[1]
    assert worker.get_metric("emowatch_dead_letters_total") == initial_metric + len(invalid_records)


def test_oversized_turn_or_event_does_not_block_processing(pipeline):
    def make_large_tags(indexes):  # JSON escapes each of these characters as six bytes.
        return {f"{index}" + "\1" * 500: "\1" * limits.MAX_TAG_CHARACTERS for index in indexes}

    pipeline.send_turns([make_turn("large turn", "\1" * 5000, tags=make_large_tags(range(limits.MAX_TAGS)))])
    pipeline.send_turns(
        [
            make_turn("large event", tags=make_large_tags(range(32))),
            make_turn("large event", tags=make_large_tags(range(32, 64))),
        ]
    )
    pipeline.send_turns([make_turn("large event", state={"note": "x" * 60_000})])
    pipeline.send_turns([make_turn("large event", state={})])
    assert len(drain_and_get_events(pipeline, "large event")) == 3
    reasons = [
        dead_letter["reason"]
        for dead_letter in pipeline.get_dead_letters()
        if "1,000,000 bytes" in dead_letter["reason"]
    ]
    assert sorted(reason.split()[0] for reason in reasons) == ["a", "event"]


def test_invalid_internal_record_does_not_stop_the_monitor(pipeline):
    pipeline.send_record(b"{}", pipeline.topics.internal, key="foreign")
    pipeline.send_turns([make_turn("foreign")])
    assert len(drain_and_get_events(pipeline, "foreign")) == 1
    assert pipeline.topics.internal in [dead_letter["topic"] for dead_letter in pipeline.get_dead_letters()]


def test_contact_details_are_redacted_before_internal_topic(pipeline):
    pipeline.send_turns([make_turn("private", "write to ann@example.com")])
    pipeline.wait_until_drained()
    [value] = [value for key, value in pipeline.get_records(pipeline.topics.internal) if key == b"private"]
    assert json.loads(value)["text"] == "write to [email]"


def test_burst_in_one_conversation_does_not_starve_others(pipeline):
    burst_size = 2000
    with pipeline.redis.create_client() as redis:
        redis.config_set("maxmemory", 1)  # Blocks the monitor until every record has been fetched.
        pipeline.send_turns(
            [make_turn("burst")] * burst_size + [make_turn(f"other-{index}") for index in range(40)]
        )
        wait_until(lambda: pipeline.workers[0].get_metric("emowatch_held_records") == burst_size + 40)
        redis.config_set("maxmemory", 0)
    pipeline.wait_until_drained()
    event_keys = [
        key for key, _ in pipeline.get_records(pipeline.topics.events) if key.startswith((b"burst", b"other"))
    ]
    assert len(event_keys) == burst_size + 40
    assert set(event_keys[burst_size // 2 :]) == {b"burst"}
