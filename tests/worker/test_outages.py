"""Outages of stopped or paused servers. EMOWATCH_TEST_OUTAGE_SECONDS sets the duration of each."""

import os
import time

import pytest

from emowatch.model.manifest import get_default_model_directory
from emowatch.model.onnx_engine import OnnxEngine
from tests.support.chaos import restore_server
from tests.support.pipeline import PARTITION_COUNT, Pipeline
from tests.support.servers import wait_until
from tests.support.traffic import (
    assert_expected_result,
    collect_result,
    compute_expected_result,
    generate_conversations,
    make_turn,
)

OUTAGE_SECONDS = float(os.environ.get("EMOWATCH_TEST_OUTAGE_SECONDS", 1))
SHORT_TIMEOUTS = {
    "worker.health.LIVENESS_TIMEOUT_SECONDS": 6,
    "worker.health.SLOW_RESPONSE_SECONDS": 1,
    "kafka.admin.REQUEST_TIMEOUT_SECONDS": 2,
}
TURNS = generate_conversations(20, 12)
FIRST_CHUNK, SECOND_CHUNK, THIRD_CHUNK = TURNS[:80], TURNS[80:160], TURNS[160:]


def assert_live_but_not_ready(worker, dependency, expected_reason):
    wait_until(
        lambda: expected_reason in worker.get_readiness_failures().get(dependency, ""),
        description=f"/readyz to report {expected_reason}",
    )
    deadline = time.monotonic() + OUTAGE_SECONDS
    while time.monotonic() < deadline:
        assert worker.get_endpoint("/readyz")[0] == 503
        assert worker.get_endpoint("/healthz")[0] == 200
        assert worker.get_metric("emowatch_waiting", dependency=dependency) == 1
        time.sleep(0.25)


def simulate_outage(pipeline, server, action, dependency, expected_reason):
    worker = pipeline.start_worker(constants=SHORT_TIMEOUTS)
    pipeline.send_turns(FIRST_CHUNK)
    wait_until(pipeline.get_events)
    getattr(server, action)()
    pipeline.send_turns(SECOND_CHUNK, wait=False)
    assert_live_but_not_ready(worker, dependency, expected_reason)
    restore_server(server)
    pipeline.send_turns(THIRD_CHUNK)
    wait_until(worker.is_ready)


@pytest.mark.parametrize("action", ["stop", "pause"])
def test_broker_outage_loses_no_events(pipeline, action):
    simulate_outage(pipeline, pipeline.kafka, action, "kafka", "Kafka")
    assert_expected_result(pipeline, TURNS)


@pytest.mark.parametrize("action", ["stop", "pause"])
def test_redis_outage_loses_no_events(pipeline, action):
    simulate_outage(pipeline, pipeline.redis, action, "store", "Redis")
    assert_expected_result(pipeline, TURNS)


@pytest.mark.parametrize("action", ["stop", "pause"])
def test_triton_outage_loses_no_events(kafka, redis, triton, action):
    with Pipeline(kafka, redis, fake_model=None, triton=triton.address) as pipeline:
        simulate_outage(pipeline, triton, action, "model", "Triton")
        assert collect_result(pipeline, TURNS) == compute_expected_result(
            TURNS, OnnxEngine(get_default_model_directory())
        )
        assert pipeline.get_dead_letters() == []


def test_worker_started_before_dependencies_reports_each_and_waits(kafka, redis, triton):
    with Pipeline(kafka, redis, fake_model=None, triton=triton.address) as pipeline:
        pipeline.send_turns(TURNS)
        for server in (kafka, redis, triton):
            server.stop()
        worker = pipeline.launch_worker(constants=SHORT_TIMEOUTS)
        wait_until(lambda: worker.get_readiness_failures().keys() == {"kafka", "store", "model"})
        assert_live_but_not_ready(worker, "kafka", kafka.address)
        assert worker.get_metric("emowatch_dependency_errors_total", dependency="model") > 0
        kafka.start()
        redis.start()
        wait_until(lambda: worker.get_readiness_failures().keys() == {"model"})
        triton.start()
        assert collect_result(pipeline, TURNS) == compute_expected_result(
            TURNS, OnnxEngine(get_default_model_directory())
        )


def test_broker_outage_between_save_and_publish_loses_no_events(pipeline):
    worker = pipeline.start_worker(fault="stall:save")
    worker.arm_fault()
    pipeline.send_turns(TURNS)
    worker.wait_until_fault_fires()
    pipeline.kafka.stop()
    worker.resume()
    assert_live_but_not_ready(worker, "kafka", "Kafka")
    pipeline.kafka.start()
    assert_expected_result(pipeline, TURNS)


def test_full_redis_is_treated_as_outage_and_pending_records_stay_bounded(pipeline):
    turns = [make_turn(f"c{index % 500}", "") for index in range(4000)]
    worker = pipeline.start_worker(
        constants={"worker.offsets.MAX_PENDING_RECORDS": 500, "worker.consumer.FETCH_MAX_RECORDS": 200}
    )
    with pipeline.redis.create_client() as redis:
        redis.config_set("maxmemory", 1)
        pipeline.send_turns(turns)
        wait_until(
            lambda: not pipeline.get_lag(pipeline.inputs), description="intake to continue without the store"
        )
        assert_live_but_not_ready(worker, "store", "maxmemory")
        assert 500 <= worker.get_metric("emowatch_held_records") <= 500 + 200 * PARTITION_COUNT
        redis.config_set("maxmemory", 0)
    pipeline.wait_until_drained()
    assert len(pipeline.get_events("emotion")) == len(turns)


def test_blocked_batch_is_cancelled_when_partitions_are_revoked(pipeline):
    first_worker = pipeline.start_worker()
    with pipeline.redis.create_client() as redis:
        redis.config_set("maxmemory", 1)  # Pings still succeed, so the second worker joins the group.
        pipeline.send_turns(TURNS)
        wait_until(lambda: "store" in first_worker.get_readiness_failures())
        second_worker = pipeline.launch_worker()
        wait_until(
            lambda: (
                first_worker.log.count("Assigned") > 1 and "store" in second_worker.get_readiness_failures()
            )
        )
        assert pipeline.get_lag([pipeline.topics.internal]) >= len(TURNS)
        assert first_worker.terminate() == 0
        assert pipeline.get_lag([pipeline.topics.internal]) >= len(TURNS)
        redis.config_set("maxmemory", 0)
    assert_expected_result(pipeline, TURNS)


def test_sigterm_exits_0_while_broker_is_unresponsive(pipeline):
    worker = pipeline.start_worker()
    pipeline.send_turns(TURNS)
    pipeline.kafka.pause()
    assert worker.terminate() == 0
    pipeline.kafka.resume()
