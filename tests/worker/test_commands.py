"""`emowatch replay`, and the configuration errors of `emowatch worker`."""

import json
import socket
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support.pipeline import PARTITION_COUNT
from tests.support.running import ThreadedServer
from tests.support.servers import find_free_port
from tests.support.traffic import make_turn
from tests.support.writers import make_chatwoot_message


def to_json_lines(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


def read_input_records(pipeline):
    """Return the input topic's records. No worker may have committed any of them."""
    with closing(
        Consumer(
            {"bootstrap.servers": pipeline.kafka.address, "group.id": "unused", "enable.auto.commit": False}
        )
    ) as consumer:
        consumer.assign(
            [TopicPartition(pipeline.inputs[0], partition_id, 0) for partition_id in range(PARTITION_COUNT)]
        )
        return consumer.consume(pipeline.get_lag(), 30)


def test_replay_reports_invalid_line_and_publishes_valid_lines_in_order(pipeline, tmp_path):
    input_path = tmp_path / "turns.jsonl"
    mixed_array = [make_turn(conversation_id, turn_id="2") for conversation_id in "abcd"]
    input_path.write_text(
        to_json_lines(
            *(make_turn(conversation_id, turn_id="1") for conversation_id in "abcd"),
            "{oops",
            mixed_array,
            make_turn("d", turn_id="3"),
        )
    )
    replay = pipeline.run_command("replay", input_path, tmp_path / "missing.jsonl")
    assert replay.returncode == 1
    assert f"{input_path}:5: not JSON" in replay.stderr
    assert "missing.jsonl: No such file" in replay.stderr
    assert "Published 9 records" in replay.stderr
    pipeline.launch_worker()
    pipeline.wait_until_drained()
    assert [event["turn_id"] for event in pipeline.get_events() if event["conversation_id"] == "d"] == [
        "1",
        "2",
        "3",
    ]


def test_replay_respects_rate_limit(pipeline):
    assert (
        pipeline.run_command(
            "replay", "--rate", 10, "-", input=to_json_lines(*[make_turn("c")] * 21)
        ).returncode
        == 0
    )
    timestamps_ms = [record.timestamp()[1] for record in read_input_records(pipeline)]
    assert len(timestamps_ms) == 21
    assert timestamps_ms[-1] - timestamps_ms[0] > 1500  # Connecting delays the first record.


def test_replay_omits_private_note_from_array(pipeline):
    message, note = (
        make_chatwoot_message(1, "incoming", "hello"),
        make_chatwoot_message(2, "outgoing", "secret") | {"private": True},
    )
    arguments = ["-", "--format", "chatwoot", "--topic", pipeline.inputs[0]]
    assert (
        pipeline.run_command("replay", *arguments, input=to_json_lines(message, [message, note])).returncode
        == 0
    )
    assert [json.loads(record.value()) for record in read_input_records(pipeline)] == [message] * 2


def test_replay_exits_2_when_broker_is_unreachable(pipeline):
    address = f"127.0.0.1:{find_free_port()}"
    replay = pipeline.run_command("replay", "-", input=to_json_lines(make_turn("c")), kafka=address)
    assert replay.returncode == 2
    assert f"Kafka at {address}" in replay.stderr


def test_dead_letter_replay_reads_source_records_and_is_idempotent(pipeline):
    failing_worker = pipeline.start_worker()
    pipeline.send_turns([make_turn("c", "hello"), make_turn("c", "poison for the fake model")])
    pipeline.send_record(b"never JSON", partition=0)
    pipeline.wait_until_drained()
    assert len(pipeline.get_dead_letters()) == 2
    assert failing_worker.terminate() == 0

    pipeline.fake_model = "fixed"
    pipeline.launch_worker()
    for _ in range(2):
        replay = pipeline.run_command("replay", "--dead-letters")
        assert replay.returncode == 1
        assert f"{pipeline.inputs[0]} partition 0 offset" in replay.stderr
        assert "not JSON" in replay.stderr
    pipeline.send_turns([make_turn("c", "bye", end=True)])
    pipeline.wait_until_drained()
    [summary] = pipeline.get_events("summary")
    assert summary["turns"] == 3
    assert "Skipped 2" in pipeline.run_command("replay", "--dead-letters", silence=0.1, retention=0.2).stderr


def test_rejected_http_turn_is_dead_lettered_and_replayable(pipeline):
    server = ThreadedServer(clock=time.time, **pipeline.settings)
    pipeline.callback(server.stop)
    server.send_turns(make_turn("c", "poison for the fake model"), make_turn("c", "hello"))
    failing_worker = pipeline.start_worker()
    pipeline.wait_until_drained(timeout=20)
    [dead_letter] = pipeline.get_dead_letters()
    assert (dead_letter["topic"], dead_letter["conversation_id"]) == (pipeline.topics.internal, "c")
    assert len(pipeline.get_events("emotion")) == 1
    assert failing_worker.terminate() == 0

    pipeline.fake_model = "fixed"
    pipeline.launch_worker()
    assert pipeline.run_command("replay", "--dead-letters").returncode == 0
    pipeline.wait_until_drained()
    assert len(pipeline.get_events("emotion")) == 2


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"kafka": None}, "EMOWATCH_KAFKA"),
        ({"redis": None}, "EMOWATCH_REDIS"),
        ({"rules": "missing.yaml"}, "missing.yaml"),
        ({"model": "nowhere"}, "nowhere"),
        ({"triton": f"127.0.0.1:{find_free_port()}"}, "--port"),
    ],
)
def test_misconfigured_worker_names_the_setting_and_exits_2(pipeline, settings, expected_message):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        worker = pipeline.run_command("worker", "--port", occupied_socket.getsockname()[1], **settings)
    assert worker.returncode == 2
    assert expected_message in worker.stderr
    assert "Traceback" not in worker.stderr
