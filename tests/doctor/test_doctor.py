"""`emowatch doctor`, tested against real servers."""

import uuid

import pytest
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from emowatch import Monitor, Turn
from emowatch.cli import app
from emowatch.doctor.kafka import check_kafka
from emowatch.doctor.store import build_redis_acl, check_store
from emowatch.kafka.config import Topics
from emowatch.model.manifest import Manifest, get_default_model_directory
from emowatch.settings import Settings
from tests.support.fakes import FakeClock, FakeEngine
from tests.support.servers import Certificates, RedisServer, find_free_port


def run_doctor(**settings):
    environment = {f"EMOWATCH_{name.upper()}": str(value) for name, value in settings.items()}
    result = CliRunner().invoke(app, ["doctor"], env=environment, catch_exceptions=False)
    return result.exit_code, result.stdout


def join_messages(level, results):
    return "\n".join(f"{result.message} {result.remedy}" for result in results if result.level == level)


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture
def webhooks_path(tmp_path):
    path = tmp_path / "webhooks.yaml"
    path.write_text(
        "receivers:\n- {name: chat, format: slack, url: 'http://127.0.0.1/T0KEN', rules: abuse}\n"
    )
    return path


def test_valid_deployment_passes_and_report_lists_acls_and_licence(
    kafka, redis, triton, prefix, webhooks_path
):
    for topic in Topics.from_settings(Settings(topic_prefix=prefix)).all:
        kafka.create_topic(topic, partitions=3)
    servers = {"kafka": kafka.address, "redis": redis.url, "triton": triton.address}
    exit_code, report = run_doctor(
        **servers, topic_prefix=prefix, create_topics=False, webhooks=webhooks_path
    )

    assert exit_code == 0, report
    manifest = Manifest.load(get_default_model_directory())
    for line in [
        f"{prefix}.dead-letters has 3 partition(s)",
        f"{manifest.id} runs in Triton",
        f"Licence: {manifest.licence}",
        f"topic {prefix}.turns: Describe, Read\n",
        f"topic {prefix}.events: Describe, Write\n",
        f"topic {prefix}.alerts: Describe, Read, Write\n",
        f"group {prefix}.webhook.chat: Describe, Read",
    ]:
        assert line in report
    assert "T0KEN" not in report
    assert redis.create_client().dbsize() == 0


def test_embedded_default_passes_and_misspelled_setting_is_reported():
    exit_code, report = run_doctor(kafak="127.0.0.1:9092")
    assert exit_code == 0
    assert "runs in-process" in report
    assert "Did you mean EMOWATCH_KAFKA?" in report


def test_all_unreachable_servers_are_reported_without_passwords():
    unused_address = f"127.0.0.1:{find_free_port()}"
    exit_code, report = run_doctor(
        kafka=unused_address, redis=f"redis://:hunter2@{unused_address}", triton=unused_address
    )
    assert exit_code == 1
    assert "3 problem(s)" in report
    assert all(f"EMOWATCH_{name}" in report for name in ("KAFKA", "REDIS", "TRITON"))
    assert "hunter2" not in report


def test_invalid_model_directory_rules_and_webhooks_are_reported(tmp_path, webhooks_path):
    (tmp_path / "rules.yaml").write_text("rules:\n  - nmae: x\n")
    webhooks_path.write_text("receivers: 3\n")
    exit_code, report = run_doctor(model=tmp_path, rules=tmp_path / "rules.yaml", webhooks=webhooks_path)
    assert exit_code == 1
    assert all(
        expected_text in report
        for expected_text in ("not a usable model", "rules.yaml:2:", "webhooks.yaml:1:")
    )


def test_webhook_filter_with_unknown_rule_is_a_problem(webhooks_path):
    webhooks_path.write_text(webhooks_path.read_text().replace("abuse", "abusive"))
    exit_code, report = run_doctor(webhooks=webhooks_path)
    assert exit_code == 1
    assert "unknown rules: abusive" in report


def test_missing_topics_are_a_problem_only_if_creation_is_disabled(kafka, prefix):
    def run_kafka_check(**settings):
        return list(check_kafka(Settings(kafka=kafka.address, topic_prefix=prefix, **settings)))

    assert join_messages("problem", run_kafka_check()) == ""
    assert f"{prefix}.events does not exist" in join_messages("problem", run_kafka_check(create_topics=False))
    assert f"{prefix}.chats does not exist" in join_messages(
        "warning", run_kafka_check(topics=f"{prefix}.chats")
    )
    topics = AdminClient({"bootstrap.servers": kafka.address}).list_topics(timeout=30).topics
    assert not [topic for topic in topics if topic.startswith(prefix)]


def test_unreachable_advertised_address_is_a_problem(kafka):
    kafka.advertise_port(port := find_free_port())
    problems = join_messages("problem", check_kafka(Settings(kafka=kafka.address)))
    assert f"127.0.0.1:{port}" in problems
    assert "advertised.listeners" in problems


@pytest.mark.parametrize(
    ("options", "level", "expected_text"),
    [
        (f"--cluster-enabled yes --cluster-port {find_free_port()}", "problem", "Redis Cluster"),
        ("--maxmemory-policy volatile-lru", "problem", "noeviction"),
        ("--appendonly no", "problem", "persistence is off"),
        ("--appendonly no --save 60 1", "warning", "only takes snapshots"),
        (f"--replicaof 127.0.0.1 {find_free_port()}", "problem", "replica"),
        ("--maxmemory 1", "problem", "maxmemory"),
    ],
    ids=["cluster", "evicting", "volatile", "snapshots", "replica", "full"],
)
def test_redis_configuration_that_can_lose_data_is_reported(options, level, expected_text):
    with RedisServer(*options.split()) as redis:
        assert expected_text in join_messages(level, check_store(Settings(redis=redis.url)))


def exercise_store(settings):
    """Call every operation of the store that `settings` configures."""
    clock, engine = FakeClock(), FakeEngine()
    with Monitor(settings, engine=engine, clock=clock) as monitor:
        monitor.observe([Turn(conversation_id="c", speaker="user", text="wrong")])
        engine.set_served_version("2")
        monitor.observe([Turn(conversation_id="c", speaker="user", text="still wrong")])
        clock.now += settings.silence + 1
        [summary] = [
            e for outcome in monitor.end_idle_conversations() for e in outcome.events if e.type == "summary"
        ]
        assert summary.turns == 2
        assert monitor.store.delete_expired(clock.now + settings.alert_retention, 10) == 1
        monitor.store.erase_conversation("c", clock.now)
        assert monitor.store.purge_erased_data()
        assert monitor.store.list_changed_conversations(0, 10).changes


def test_reported_redis_acl_is_sufficient(redis):
    settings = Settings(redis=f"redis://watcher:secret@{redis.address}/1", redis_prefix="mine")
    redis.create_client().execute_command(
        "ACL", "SETUSER", "watcher", "on", ">secret", *build_redis_acl(settings).split()
    )
    assert [result.level for result in check_store(settings)] == ["ok"]
    exercise_store(settings)
    assert join_messages("problem", check_store(settings.model_copy(update={"redis_prefix": "theirs"})))


def test_redis_connects_over_tls_and_rejects_untrusted_ca(certificates, tmp_path):
    with RedisServer(tls=certificates) as redis:
        assert [result.level for result in check_store(Settings(redis=redis.url))] == ["ok"]
        exercise_store(Settings(redis=redis.url))
        untrusted_url = redis.url.replace(str(certificates.ca), str(Certificates(tmp_path).ca))
        assert "CERTIFICATE_VERIFY_FAILED" in join_messages(
            "problem", check_store(Settings(redis=untrusted_url))
        )
