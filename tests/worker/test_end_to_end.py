"""End-to-end tests with the shipped model."""

import dataclasses
import json
import shutil

from emowatch.model.manifest import MANIFEST_FILE, Manifest, get_default_model_directory
from emowatch.model.onnx_engine import OnnxEngine
from tests.support.pipeline import Pipeline
from tests.support.servers import TritonServer
from tests.support.traffic import (
    collect_result,
    compute_expected_result,
    generate_conversations,
    group_by_conversation,
)

TURNS = generate_conversations(20, 12)


def test_kafka_redis_triton_pipeline_produces_same_events_as_analyze(kafka, redis, triton, tmp_path):
    input_path = tmp_path / "turns.jsonl"
    input_path.write_text("".join(json.dumps(turn) + "\n" for turn in generate_conversations(150, 6)))
    with Pipeline(kafka, redis, fake_model=None, triton=triton.address) as pipeline:
        # Publish before the worker starts, so that its batches are full.
        assert pipeline.run_command("replay", input_path).returncode == 0
        worker = pipeline.start_worker()
        analyze_process = pipeline.run_command("analyze", "--json", input_path, triton=None)
        pipeline.wait_until_drained()
        expected = [json.loads(line) for line in analyze_process.stdout.splitlines()]
        assert {event["type"] for event in expected} == {"emotion", "satisfaction", "alert", "summary"}
        assert group_by_conversation(pipeline.get_events()) == group_by_conversation(expected)
        assert worker.get_metric("emowatch_emotions_total") == 450
        assert worker.get_metric("emowatch_latency_seconds_count") == 900


def copy_model_as_new_version(model_directory):
    """Copy the shipped model under a new version. The weights are equal, so the scores must not change."""
    shutil.copytree(get_default_model_directory(), model_directory)
    manifest = Manifest.load(model_directory)
    manifest = dataclasses.replace(manifest, version="f" * len(manifest.version))
    (model_directory / MANIFEST_FILE).write_text(manifest.to_json())
    return manifest


def assert_scores_survive_model_change(pipeline, new_manifest):
    def mask_model_ids(events):
        return {key: [event | {"model": None} for event in group] for key, group in events.items()}

    assert mask_model_ids(collect_result(pipeline, TURNS).events) == mask_model_ids(
        compute_expected_result(TURNS, OnnxEngine(get_default_model_directory())).events
    )
    model_ids = {event["model"] for event in pipeline.get_events("emotion")}
    assert model_ids == {Manifest.load(get_default_model_directory()).id, new_manifest.id}
    assert pipeline.get_dead_letters() == []


def test_conversations_continue_when_triton_loads_new_model_version(kafka, redis, tmp_path):
    new_manifest = copy_model_as_new_version(tmp_path / "next")
    with TritonServer() as triton, Pipeline(kafka, redis, fake_model=None, triton=triton.address) as pipeline:
        worker = pipeline.start_worker()
        pipeline.send_turns(TURNS[:120])
        pipeline.wait_until_drained()
        triton.add_version(tmp_path / "next")
        pipeline.send_turns(TURNS[120:])
        assert_scores_survive_model_change(pipeline, new_manifest)
        assert (
            worker.get_metric("emowatch_model_info", model=new_manifest.id, provider="CPUExecutionProvider")
            == 1
        )


def test_conversations_continue_when_worker_restarts_with_new_model(kafka, redis, tmp_path):
    new_manifest = copy_model_as_new_version(tmp_path / "next")
    with Pipeline(kafka, redis, fake_model=None) as pipeline:
        worker = pipeline.start_worker()
        pipeline.send_turns(TURNS[:120])
        pipeline.wait_until_drained()
        assert worker.terminate() == 0
        pipeline.send_turns(TURNS[120:])
        pipeline.launch_worker(model=tmp_path / "next")
        assert_scores_survive_model_change(pipeline, new_manifest)
