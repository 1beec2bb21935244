"""Checks that a conversation in each format gets the same scores from a file, HTTP and Kafka."""

import json

import pytest
from typer.testing import CliRunner

from emowatch import Monitor, cli
from tests.support.command import encode_json_lines
from tests.support.dialogue import make_user_turn
from tests.support.fakes import FakeEngine
from tests.support.pipeline import Pipeline
from tests.support.registry import FakeSchemaRegistry, encode_avro, make_schema_id_prefix
from tests.support.running import ThreadedServer
from tests.support.servers import KafkaServer, RedisServer, wait_until
from tests.support.writers import (
    SOURCES_YAML,
    START_TIME,
    make_chatwoot_message,
    make_dialogue_records,
    make_messages,
    make_span,
    make_span_batch,
)

SOURCE_NAMES = ["native", "rasa", "openai", "otel", "chatwoot", "contact-lens", "helpdesk"]


def extract_scores(events, id_suffix=""):
    """Return the scores. The fake engine's confidence reveals a lost or duplicated earlier turn."""
    return [
        [event.get(field_name) for field_name in ("type", "emotion", "confidence", "mood", "risk")]
        for event in events
        if event["type"] in ("emotion", "satisfaction") and event["conversation_id"].endswith(id_suffix)
    ]


@pytest.fixture(scope="module")
def expected_scores():
    with Monitor(engine=FakeEngine()) as monitor:
        scores = extract_scores(
            event.model_dump() for event in monitor.observe(make_dialogue_records("native", "c"))
        )
    assert [emotion for _, emotion, *_ in scores[::2]] == [
        "neutral",
        *["dissatisfied"] * 2,
        "abusive",
        "satisfied",
    ]
    return scores


@pytest.fixture(scope="module")
def sources_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sources") / "sources.yaml"
    path.write_text(SOURCES_YAML)
    return path


@pytest.fixture(scope="module")
def server(sources_path, tmp_path_factory):
    server = ThreadedServer(sources=sources_path, data_dir=tmp_path_factory.mktemp("data"))
    yield server
    server.stop()


@pytest.fixture(scope="module")
def registry():
    with FakeSchemaRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def pipeline(sources_path, registry):
    with KafkaServer() as kafka, RedisServer() as redis:
        settings = {"sources": sources_path, "schema_registry": registry.url}
        with Pipeline(kafka, redis, inputs=SOURCE_NAMES, **settings) as pipeline:
            pipeline.topics_by_source = dict(zip(SOURCE_NAMES, pipeline.inputs, strict=True))
            pipeline.settings["topics"] = ",".join(
                f"{topic}={source_name}" for source_name, topic in pipeline.topics_by_source.items()
            )
            pipeline.start_worker()
            yield pipeline


@pytest.fixture(scope="module")
def kafka_events(pipeline):
    for source_name, topic in pipeline.topics_by_source.items():
        for record in make_dialogue_records(source_name, f"kafka-{source_name}"):
            pipeline.send_record(json.dumps(record).encode(), topic, partition=0, wait=False)
    pipeline.wait_until_drained()
    assert pipeline.get_dead_letters() == []
    return pipeline.get_events()


@pytest.mark.parametrize("source_name", SOURCE_NAMES)
def test_file_input_gives_expected_scores(source_name, expected_scores, sources_path, tmp_path, monkeypatch):
    monkeypatch.setattr("emowatch.monitor.core.open_engine", lambda settings: FakeEngine())
    (tmp_path / "export").write_bytes(encode_json_lines(*make_dialogue_records(source_name, "c")))
    result = CliRunner().invoke(
        cli.app, ["analyze", f"{tmp_path}/export", "--format", source_name, "--sources", str(sources_path)]
    )
    assert (result.exit_code, extract_scores(map(json.loads, result.stdout.splitlines()))) == (
        0,
        expected_scores,
    )


@pytest.mark.parametrize("source_name", SOURCE_NAMES)
def test_http_input_gives_expected_scores(source_name, expected_scores, server):
    responses = [
        server.post("/v1/turns", params={"format": source_name}, json=record)
        for record in make_dialogue_records(source_name, source_name)
    ]
    assert (
        extract_scores(
            event for response in responses for event in response.raise_for_status().json()["events"]
        )
        == expected_scores
    )


@pytest.mark.parametrize("source_name", SOURCE_NAMES)
def test_kafka_input_gives_expected_scores(source_name, expected_scores, kafka_events):
    assert extract_scores(kafka_events, f"kafka-{source_name}") == expected_scores


def test_non_turn_records_are_counted_and_private_note_is_not_forwarded(pipeline, kafka_events):
    skipped_counts = {
        source_name: pipeline.workers[0].get_metric("emowatch_skipped_records_total", topic=topic)
        for source_name, topic in pipeline.topics_by_source.items()
    }
    assert skipped_counts == dict.fromkeys(SOURCE_NAMES, 0) | {
        "rasa": 10,
        "chatwoot": 1,
        "contact-lens": 1,
        "helpdesk": 1,
    }
    assert not [
        value for _, value in pipeline.get_records(pipeline.topics.internal) if b"What an idiot" in value
    ]


def test_cloudevent_headers_deduplicate_and_invalid_span_does_not_drop_other_spans(pipeline, kafka_events):
    headers = {"ce_specversion": "1.0", "ce_id": "1", "ce_source": "/chat", "ce_type": "said"}
    for _ in range(2):
        pipeline.send_record(json.dumps(make_user_turn("hello", "enveloped")).encode(), headers=headers)
    span_batch = make_span_batch(
        make_span("1", make_messages("secret"), conversation=None),
        make_span("2", make_messages("hello"), conversation="kept"),
    )
    pipeline.send_record(json.dumps(span_batch).encode(), pipeline.topics_by_source["otel"])
    pipeline.send_record(
        json.dumps(make_chatwoot_message(1, "incoming", "secret")).encode(), pipeline.topics_by_source["rasa"]
    )
    pipeline.wait_until_drained()
    assert [
        len(extract_scores(pipeline.get_events(), conversation_id))
        for conversation_id in ("enveloped", "kept")
    ] == [1, 1]
    assert sorted(dead_letter["reason"] for dead_letter in pipeline.get_dead_letters()) == [
        "span 1: the attribute gen_ai.conversation.id is missing",
        "this looks like the format chatwoot, but was read as rasa",
    ]


def test_schema_registry_outage_is_retried_without_dead_letters(pipeline, registry):
    previous_dead_letters, registry.status = pipeline.get_dead_letters(), 503
    turn = {"conversation_id": 4711, "speaker": "CUSTOMER", "text": "idiot", "timestamp": START_TIME * 1000}
    pipeline.send_record(make_schema_id_prefix(1) + encode_avro(turn))
    wait_until(lambda: "registry" in pipeline.workers[0].get_readiness_failures())
    registry.status = None
    pipeline.wait_until_drained()
    assert (
        [score[1] for score in extract_scores(pipeline.get_events(), "4711")],
        pipeline.get_dead_letters(),
    ) == (
        ["abusive"],
        previous_dead_letters,
    )


def test_replay_publishes_csv_and_json_list_files(pipeline, expected_scores, tmp_path):
    rows = (f"{turn['speaker']};table;{turn['text']}\n" for turn in make_dialogue_records("native", ""))
    (tmp_path / "table.csv").write_text("Export\nRole;Chat;Message\n" + "".join(rows))
    (tmp_path / "list.json").write_text(json.dumps(make_dialogue_records("native", "list"), indent=2))
    assert pipeline.run_command("replay", tmp_path / "table.csv", tmp_path / "list.json").returncode == 0
    pipeline.wait_until_drained()
    assert [
        extract_scores(pipeline.get_events(), conversation_id) for conversation_id in ("table", "list")
    ] == [expected_scores] * 2
