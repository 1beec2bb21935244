"""Metrics, health and logs."""

import asyncio
import gc
import logging

import pytest
from aiokafka.errors import KafkaConnectionError

from emowatch.kafka.admin import KafkaAdmin
from emowatch.kafka.config import build_client_options
from emowatch.monitor.core import Monitor
from emowatch.observability import log_config
from emowatch.observability.metrics import MAX_LIVE_AGE_SECONDS, Metrics
from emowatch.settings import Settings
from emowatch.worker.assignment import Assignment
from emowatch.worker.context import WorkerContext
from emowatch.worker.dependency_checks import DependencyChecks
from emowatch.worker.health import LIVENESS_TIMEOUT_SECONDS, HealthTracker
from tests.support.fakes import FakeClock, FakeEngine
from tests.support.traffic import make_turn

CUSTOMER_TEXT = "Zwartendijk"


def score_and_collect_metrics(turns, clock=None, **options):
    clock = clock or FakeClock()
    metrics = Metrics(clock=clock, **options)
    monitor = Monitor(Settings(), engine=FakeEngine(), clock=clock)
    metrics.record_model_and_rules(monitor)
    metrics.count_events(monitor.observe(turns))
    return metrics.registry


def test_counters_start_at_zero():
    registry = score_and_collect_metrics([])
    assert registry.get_sample_value("emowatch_emotions_total", {"emotion": "abusive", "live": "true"}) == 0
    alert_labels = {"rule": "abuse", "severity": "critical", "status": "firing", "live": "true"}
    assert registry.get_sample_value("emowatch_alerts_total", alert_labels) == 0
    assert registry.get_sample_value("emowatch_dead_letters_total", {"stage": "intake"}) == 0
    assert registry.get_sample_value("emowatch_dependency_errors_total", {"dependency": "model"}) == 0


def test_only_allowlisted_tags_become_labels_and_cardinality_is_capped():
    turns = [
        make_turn(f"c{index}", tags={"call-queue": f"q{index}", "user": CUSTOMER_TEXT}) for index in range(10)
    ] + [make_turn("untagged")]
    registry = score_and_collect_metrics(turns, tags=["call-queue"], max_tag_series=3)
    samples = [sample for family in registry.collect() for sample in family.samples]
    assert CUSTOMER_TEXT not in repr(samples)
    assert {
        sample.labels["tag_call_queue"]: sample.value
        for sample in samples
        if sample.name == "emowatch_emotions_total" and sample.value
    } == {"q0": 1, "q1": 1, "q2": 1, "other": 7, "": 1}


def test_old_turns_are_not_live_and_negative_mood_does_not_decrease_counter():
    clock = FakeClock()
    registry = score_and_collect_metrics(
        [
            make_turn("old", "idiot", timestamp=clock.now - MAX_LIVE_AGE_SECONDS - 1),
            make_turn("new", "wrong"),
        ],
        clock,
    )
    assert registry.get_sample_value("emowatch_emotions_total", {"emotion": "abusive", "live": "false"}) == 1
    assert registry.get_sample_value("emowatch_emotions_total", {"emotion": "abusive", "live": "true"}) == 0
    assert 0 < registry.get_sample_value("emowatch_mood_plus_one_total", {"live": "true"}) < 1


def test_operation_is_stalled_only_after_liveness_timeout_without_outage():
    clock = FakeClock()
    health = HealthTracker(Metrics(), clock)
    health.record_progress("monitor")
    health.begin_wait("monitor", "store", "Redis: down")
    clock.now += 10 * LIVENESS_TIMEOUT_SECONDS
    assert (health.list_stalled_operations(), health.get_readiness_failures()) == (
        [],
        {"store": "Redis: down"},
    )
    health.end_wait("monitor")
    clock.now += LIVENESS_TIMEOUT_SECONDS - 1
    assert health.list_stalled_operations() == []
    clock.now += 1
    assert health.list_stalled_operations() == ["monitor"]
    health.record_progress("monitor")
    assert health.list_stalled_operations() == []


def test_lag_of_unfetched_partition_is_measured_from_committed_offset(pipeline):
    worker = pipeline.start_worker()
    pipeline.send_turns([make_turn("done")] * 5)
    pipeline.wait_until_drained()
    assert worker.terminate() == 0
    pipeline.send_turns([make_turn("done")] * 2)
    settings, topics, metrics = Settings(**pipeline.settings), pipeline.topics, Metrics()

    async def check_lag():
        admin, assignment = KafkaAdmin(build_client_options(settings)), Assignment()
        assignment.partitions = await admin.list_partitions(topics.consumed)
        assignment.assigned.set()
        await DependencyChecks(
            WorkerContext(settings, topics, {}, None, metrics, HealthTracker(metrics)), admin
        ).check_lag(assignment)
        await admin.close()

    asyncio.run(check_lag())
    lags = [
        metrics.registry.get_sample_value("emowatch_lag_records", {"topic": topic})
        for topic in topics.consumed
    ]
    assert lags == [2, 0]


@pytest.fixture
def redacted_log(caplog):
    caplog.handler.setFormatter(log_config.RedactingFormatter())
    return caplog


def test_logged_exception_keeps_type_and_traceback_and_omits_message(redacted_log):
    try:
        try:
            int(CUSTOMER_TEXT)
        except ValueError as cause:
            raise ExceptionGroup(CUSTOMER_TEXT, [RuntimeError(CUSTOMER_TEXT)]) from cause
    except ExceptionGroup as error:
        logging.getLogger("faust").exception("Crashed reason=%r", error)
    assert "ValueError" in redacted_log.text
    assert "int(CUSTOMER_TEXT)" in redacted_log.text
    assert CUSTOMER_TEXT not in redacted_log.text


def test_unretrieved_task_exception_is_logged_without_message(redacted_log):
    async def raise_key_error():
        raise KeyError(CUSTOMER_TEXT)

    async def run_without_retrieving_exception():
        await asyncio.wait([asyncio.create_task(raise_key_error())])

    asyncio.run(run_without_retrieving_exception())
    gc.collect()
    assert "KeyError" in redacted_log.text
    assert CUSTOMER_TEXT not in redacted_log.text


def test_kafka_error_keeps_message_and_is_rate_limited(redacted_log):
    clock = FakeClock()
    redacted_log.handler.addFilter(rate_limit := log_config.RateLimitFilter(clock))
    for _ in range(2 * int(log_config.RATE_LIMIT_INTERVAL_SECONDS)):
        logging.getLogger("aiokafka").error("Unable to connect: %s", KafkaConnectionError("refused"))
        clock.now += 1
    redacted_log.handler.removeFilter(rate_limit)
    assert redacted_log.text.count("KafkaConnectionError: refused") == 2
