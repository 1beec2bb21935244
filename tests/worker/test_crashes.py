"""Crashes, stalls and rebalances of real worker processes, compared with a fault-free run."""

import signal

import psutil
import pytest

from tests.support.launcher import CUSTOMER_TEXT
from tests.support.servers import wait_until
from tests.support.traffic import assert_expected_result, generate_conversations

TURNS = generate_conversations(20, 12)
FIRST_CHUNK, SECOND_CHUNK, THIRD_CHUNK = TURNS[:80], TURNS[80:160], TURNS[160:]


@pytest.mark.parametrize(
    "fault_point", ["forward", "load", "deduplicate", "infer", "save", "publish", "acknowledge"]
)
def test_sigkill_after_any_step_loses_and_duplicates_no_turns(pipeline, fault_point):
    worker = pipeline.start_worker(fault=f"kill:{fault_point}")
    pipeline.send_turns(FIRST_CHUNK)
    wait_until(pipeline.get_events)
    worker.arm_fault()
    pipeline.send_turns(SECOND_CHUNK)
    assert worker.process.wait(timeout=60) == -signal.SIGKILL
    pipeline.send_turns(THIRD_CHUNK)
    pipeline.launch_worker()
    assert_expected_result(pipeline, TURNS)


def test_oversized_event_is_dead_lettered_before_it_is_marked_published(pipeline):
    worker = pipeline.start_worker(fault="kill:publish", constants={"worker.agents.MAX_RECORD_BYTES": 10})
    worker.arm_fault()
    pipeline.send_turns(TURNS[:1])
    assert worker.process.wait(timeout=60) == -signal.SIGKILL
    assert "over the limit" in wait_until(pipeline.get_dead_letters, 10)[0]["reason"]


def test_unexpected_error_exits_1_without_committing_the_batch(pipeline):
    worker = pipeline.start_worker(fault="raise:infer")
    worker.arm_fault()
    pipeline.send_turns(TURNS)
    assert worker.process.wait(timeout=60) == 1
    assert "KeyError" in worker.log
    assert "in fire_if_armed" in worker.log
    assert CUSTOMER_TEXT.split()[-1] not in worker.log
    pipeline.launch_worker()
    assert_expected_result(pipeline, TURNS)


def test_sigterm_commits_in_flight_batches_and_exits_0(pipeline):
    turns = generate_conversations(100, 40)
    # With this interval, only the drain commits.
    worker = pipeline.start_worker(constants={"worker.app.COMMIT_INTERVAL_SECONDS": 600})
    pipeline.send_turns(turns)
    wait_until(pipeline.get_events)
    assert worker.terminate() == 0
    pipeline.launch_worker()
    assert_expected_result(pipeline, turns)
    # Intake forwarded nothing twice, and the monitor published nothing twice.
    assert len(pipeline.get_records(pipeline.topics.internal)) == len(turns)
    published_records = pipeline.get_records(pipeline.topics.events) + pipeline.get_records(
        pipeline.topics.alerts
    )
    assert len(published_records) == len(pipeline.get_events())


def test_rebalance_on_worker_join_and_leave_preserves_results(pipeline):
    first_worker = pipeline.start_worker()
    second_worker = pipeline.launch_worker()
    pipeline.send_turns(FIRST_CHUNK)
    wait_until(lambda: second_worker.is_ready() and first_worker.is_ready())
    pipeline.wait_until_drained()
    initial_counts = [
        worker.get_metric("emowatch_emotions_total") for worker in (first_worker, second_worker)
    ]
    pipeline.send_turns(SECOND_CHUNK)
    pipeline.wait_until_drained()
    assert first_worker.get_metric("emowatch_emotions_total") > initial_counts[0]
    assert second_worker.get_metric("emowatch_emotions_total") > initial_counts[1]
    pipeline.send_turns(THIRD_CHUNK, wait=False)
    assert second_worker.terminate() == 0
    assert_expected_result(pipeline, TURNS)


@pytest.mark.parametrize("fault_point", ["infer", "save", "ingest"])
def test_stalled_worker_resuming_after_revocation_does_not_corrupt_state(pipeline, fault_point):
    stalled_worker = pipeline.start_worker(fault=f"stall:{fault_point}")
    stalled_worker.arm_fault()
    pipeline.send_turns(FIRST_CHUNK)
    wait_until(
        lambda: psutil.Process(stalled_worker.process.pid).status() == psutil.STATUS_STOPPED,
        description="the stall",
    )
    replacement_worker = pipeline.launch_worker()
    pipeline.send_turns(SECOND_CHUNK)
    pipeline.wait_until_drained()
    stalled_worker.resume()
    assert replacement_worker.terminate() == 0
    pipeline.send_turns(THIRD_CHUNK)
    assert_expected_result(pipeline, TURNS)


def test_healthz_fails_when_batch_hangs_without_an_outage(pipeline):
    worker = pipeline.start_worker(
        fault="hang:infer",
        constants={
            "worker.health.LIVENESS_TIMEOUT_SECONDS": 3,
            "worker.app.DRAIN_TIMEOUT_SECONDS": 0.5,
            "worker.app.SHUTDOWN_TIMEOUT_SECONDS": 1,
        },
    )
    pipeline.send_turns(FIRST_CHUNK)
    pipeline.wait_until_drained()
    assert worker.get_endpoint("/healthz")[0] == 200
    worker.arm_fault()
    pipeline.send_turns(SECOND_CHUNK)
    wait_until(lambda: worker.get_endpoint("/healthz") == (503, '{"healthy": false, "stuck": ["monitor"]}'))
    assert worker.get_metric("emowatch_lag_records", topic=pipeline.topics.internal) == len(SECOND_CHUNK)
    assert worker.terminate() == 0
    assert pipeline.get_lag() == len(SECOND_CHUNK)
