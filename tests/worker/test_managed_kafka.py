"""Kafka settings: TLS, SASL and topic creation."""

import json

import pytest
from confluent_kafka.admin import AdminClient

from emowatch.kafka.config import KafkaSettingsError, Topics, build_client_options
from emowatch.settings import Settings
from tests.support.running import ThreadedServer
from tests.support.servers import Certificates, wait_until
from tests.support.traffic import make_turn
from tests.worker.gateway import PASSWORD, USERNAME, Gateway

TURN_JSON = json.dumps(make_turn("c", "you idiot"))
INVALID_REPLICATION_FACTOR = 38


def build_tls_settings(certificates):
    return {"kafka_ca": certificates.ca, "kafka_cert": certificates.cert, "kafka_key": certificates.key}


def build_sasl_settings(mechanism, password=PASSWORD):
    return {"kafka_sasl": mechanism, "kafka_username": USERNAME, "kafka_password": password}


def get_partition_counts(kafka, prefix):
    topics = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0}).list_topics(timeout=30).topics
    return {name: len(topic.partitions) for name, topic in topics.items() if prefix in name}


def test_worker_connects_with_mutual_tls_and_scram(pipeline, certificates):
    with Gateway(pipeline.kafka, certificates, "SCRAM-SHA-512") as gateway:
        secure_settings = {
            "kafka": gateway.address,
            **build_tls_settings(certificates),
            **build_sasl_settings("SCRAM-SHA-512"),
        }
        worker = pipeline.start_worker(**secure_settings)
        assert pipeline.run_command("replay", "-", input=TURN_JSON, **secure_settings).returncode == 0
        wait_until(lambda: worker.get_metric("emowatch_emotions_total", emotion="abusive") == 1)
        assert worker.terminate() == 0
    assert PASSWORD not in worker.log


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_sasl_accepts_correct_password_and_reports_incorrect_password(pipeline, mechanism):
    with Gateway(pipeline.kafka, sasl=mechanism) as gateway:
        authenticated_run = pipeline.run_command(
            "replay", "-", input=TURN_JSON, kafka=gateway.address, **build_sasl_settings(mechanism)
        )
        rejected_run = pipeline.run_command(
            "replay", "-", input=TURN_JSON, kafka=gateway.address, **build_sasl_settings(mechanism, "guess")
        )
    assert authenticated_run.returncode == 0
    assert rejected_run.returncode == 2
    assert "SaslAuthenticationFailed" in rejected_run.stderr


def test_tls_verifies_client_and_server_certificates(pipeline, certificates, tmp_path):
    untrusted_certificates = Certificates(tmp_path)
    with Gateway(pipeline.kafka, certificates) as gateway:

        def run_replay(**settings):
            return pipeline.run_command("replay", "-", input=TURN_JSON, kafka=gateway.address, **settings)

        assert run_replay(**build_tls_settings(certificates)).returncode == 0
        assert run_replay(kafka_ca=certificates.ca).returncode == 2
        assert (
            "CERTIFICATE_VERIFY_FAILED"
            in run_replay(**build_tls_settings(certificates) | {"kafka_ca": untrusted_certificates.ca}).stderr
        )


def test_worker_creates_exactly_five_topics_on_empty_cluster(pipeline):
    prefix = pipeline.settings["topic_prefix"] + "-new"
    pipeline.start_worker(topic_prefix=prefix, topics=None, partitions=4)
    expected_suffixes = ("turns", "internal", "events", "alerts", "dead-letters")
    assert get_partition_counts(pipeline.kafka, prefix) == {
        f"{prefix}.{name}": 4 for name in expected_suffixes
    }


def test_topic_creation_uses_settings_and_retries_after_rejection(pipeline):
    with Gateway(pipeline.kafka) as gateway:
        gateway.create_error_code = INVALID_REPLICATION_FACTOR
        worker = pipeline.launch_worker(
            kafka=gateway.address, topic_prefix="new", partitions=2, replication=3
        )
        wait_until(lambda: "InvalidReplicationFactor" in worker.get_readiness_failures().get("kafka", ""))
        gateway.create_error_code = 0
        wait_until(worker.is_ready)
        assert gateway.created_topics == {
            f"new.{name}": (2, 3) for name in ("internal", "events", "alerts", "dead-letters")
        }


def test_worker_waits_for_topics_without_auto_creation_when_creation_is_disabled(pipeline):
    prefix = pipeline.settings["topic_prefix"] + "-new"
    worker = pipeline.launch_worker(topic_prefix=prefix, create_topics=False)
    wait_until(
        lambda: f"{prefix}.internal" in worker.get_readiness_failures().get("kafka", "") or worker.is_ready()
    )
    assert get_partition_counts(pipeline.kafka, prefix) == {}
    for name in ("internal", "events", "alerts", "dead-letters"):
        pipeline.kafka.create_topic(f"{prefix}.{name}")
    wait_until(worker.is_ready)


def test_server_started_before_workers_does_not_auto_create_topics(pipeline):
    prefix = pipeline.settings["topic_prefix"] + "-new"
    server = ThreadedServer(**pipeline.settings | {"topic_prefix": prefix, "topics": []})
    pipeline.callback(server.stop)
    wait_until(
        lambda: prefix in "".join(server.get_json("status")["stale"]), 20, "the missing topics to be reported"
    )
    assert server.post("/v1/turns", json=make_turn("c")).status_code == 503
    assert get_partition_counts(pipeline.kafka, prefix) == {}
    pipeline.kafka.create_topic(f"{prefix}.internal")
    assert server.post("/v1/turns", json=make_turn("c")).status_code == 202


def test_topic_and_group_names_default_to_prefix():
    assert Topics.from_settings(Settings(topic_prefix="eu")).consumed == ["eu.turns", "eu.internal"]
    assert Topics.from_settings(Settings(topic_prefix="eu")).group == "eu"
    topics = Topics.from_settings(Settings(topics="chat, bot = native", group="support"))
    assert (topics.inputs, topics.group) == ({"chat": "native", "bot": "native"}, "support")


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"kafka": None}, "EMOWATCH_KAFKA"),
        ({"kafka": "kafka://broker:9092"}, "host:port"),
        ({"kafka": "broker:port"}, "host:port"),
        ({"topics": "emowatch.events"}, "emowatch writes"),
        ({"topics": "my topic"}, "not a topic name"),
        ({"topics": "chat=nativ"}, "native"),
        ({"kafka_username": "ann", "kafka_password": "secret"}, "EMOWATCH_KAFKA_SASL"),
        ({"kafka_ca": "missing.pem"}, "EMOWATCH_KAFKA_CA"),
        ({"kafka_key": "key.pem"}, "EMOWATCH_KAFKA_CERT"),
    ],
)
def test_invalid_kafka_setting_is_named_in_error(settings, expected_message):
    invalid_settings = Settings(**{"kafka": "broker:9092"} | settings)
    with pytest.raises(KafkaSettingsError, match=expected_message):
        build_client_options(invalid_settings), Topics.from_settings(invalid_settings)
