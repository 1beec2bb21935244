"""The idle timeout ends a conversation once, and never because of an outage or lag. Tests use real time."""

import time

import pytest

from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.traffic import make_turn

IDLE_TIMEOUT_SECONDS = 3
CONVERSATION_IDS = [f"c{index}" for index in range(12)]


@pytest.fixture
def pipeline(kafka, redis):
    with Pipeline(kafka, redis, silence=IDLE_TIMEOUT_SECONDS) as pipeline:
        yield pipeline


def wait_for_summaries(pipeline):
    wait_until(
        lambda: len(pipeline.get_events("summary")) >= len(CONVERSATION_IDS), description="the summary events"
    )
    pipeline.wait_until_drained()
    return sorted(
        (event["conversation_id"], event["reason"], event["turns"])
        for event in pipeline.get_events("summary")
    )


def test_idle_timeout_emits_one_summary_across_restart_with_two_workers(pipeline):
    worker = pipeline.start_worker(silence=600)
    pipeline.send_turns(map(make_turn, CONVERSATION_IDS))
    pipeline.wait_until_drained()
    assert worker.terminate() == 0
    workers = [pipeline.launch_worker(), pipeline.launch_worker()]
    assert wait_for_summaries(pipeline) == sorted(
        (conversation_id, "silence", 1) for conversation_id in CONVERSATION_IDS
    )
    assert sum(worker.get_metric("emowatch_endings_total") for worker in workers) == len(CONVERSATION_IDS)


@pytest.mark.parametrize("server_name", ["kafka", "redis"])
def test_outage_longer_than_idle_timeout_ends_no_conversation(pipeline, server_name):
    worker = pipeline.start_worker()
    pipeline.send_turns(map(make_turn, CONVERSATION_IDS))
    wait_until(lambda: len(pipeline.get_events()) == len(CONVERSATION_IDS))
    getattr(pipeline, server_name).stop()
    time.sleep(IDLE_TIMEOUT_SECONDS + 1)
    getattr(pipeline, server_name).start()
    wait_until(worker.is_ready)
    time.sleep(1)  # Producers also need time to reconnect.
    pipeline.send_turns(map(make_turn, CONVERSATION_IDS))
    assert wait_for_summaries(pipeline) == sorted(
        (conversation_id, "silence", 2) for conversation_id in CONVERSATION_IDS
    )


def test_idle_timeout_does_not_fire_while_next_turn_is_unconsumed(pipeline):
    worker = pipeline.start_worker(fault="hang:ingest")
    pipeline.send_turns(map(make_turn, CONVERSATION_IDS))
    wait_until(lambda: len(pipeline.get_events()) == len(CONVERSATION_IDS))
    worker.arm_fault()
    pipeline.send_turns(map(make_turn, CONVERSATION_IDS))
    time.sleep(IDLE_TIMEOUT_SECONDS + 2)
    assert worker.is_ready()
    assert pipeline.get_events("summary") == []
    worker.stop()
    pipeline.launch_worker()
    assert wait_for_summaries(pipeline) == sorted(
        (conversation_id, "silence", 2) for conversation_id in CONVERSATION_IDS
    )
