"""Triton's dynamic batching, outages, model version changes and TLS."""

import dataclasses
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from emowatch.errors import EngineUnavailableError, ModelChangedError
from emowatch.model.engine import InferenceInput
from emowatch.model.manifest import MANIFEST_FILE, Manifest, get_default_model_directory
from emowatch.model.triton_engine import TritonEngine
from emowatch.settings import Settings
from tests.support.servers import Certificates, TritonServer

SHORT_TURN = InferenceInput("No.", "user", (), b"")
LONG_TURN = InferenceInput(
    "I asked three times for a table on Friday, and you booked Monday again.", "user", (), b""
)


def count_batches(triton, size):
    """Return how many batches of `size` rows Triton reports having run."""
    [model] = triton.create_client().get_inference_statistics("emowatch").model_stats
    return sum(batch.compute_infer.count for batch in model.batch_stats if batch.batch_size == size)


def send_until_merged(triton, inputs):
    """Send each of `inputs` from its own client at the same time, until Triton has run them as one batch."""
    engines = [TritonEngine(triton.address) for _ in inputs]
    barrier = threading.Barrier(len(inputs))

    def send_turn(engine, turn):
        barrier.wait()
        return engine.step([turn])

    for engine in engines:
        assert engine.manifest  # Fetch it now, so that its request is not the one that is merged.
    initial_count = count_batches(triton, len(inputs))
    with ThreadPoolExecutor(len(inputs)) as pool:
        for _ in range(500):
            futures = [pool.submit(send_turn, *pair) for pair in zip(engines, inputs, strict=True)]
            outcomes = [future.exception() or future.result() for future in futures]
            if count_batches(triton, len(inputs)) > initial_count:
                return outcomes
    pytest.fail("Triton never merged the requests")


def test_triton_merges_two_clients_texts_of_different_lengths_into_one_batch(triton):
    expected = [TritonEngine(triton.address).step([turn]) for turn in (SHORT_TURN, LONG_TURN)]
    assert send_until_merged(triton, [SHORT_TURN, LONG_TURN]) == expected


def test_invalid_request_does_not_fail_other_requests_in_its_batch(triton):
    invalid_outcome, valid_outcome = send_until_merged(triton, [SHORT_TURN._replace(text=None), LONG_TURN])
    assert isinstance(invalid_outcome, ValueError)
    assert valid_outcome == TritonEngine(triton.address).step([LONG_TURN])


def test_gpu_configuration_fails_at_startup_without_cuda():
    server = TritonServer(config="gpu")
    with pytest.raises(RuntimeError, match="not CUDAExecutionProvider: install onnxruntime-gpu"), server:
        pass


def test_gpu_configuration_warms_several_instances_and_gives_the_same_results(triton):
    server = TritonServer(config="gpu")
    config_file = server.model_directory / "configs" / "gpu.pbtxt"
    config_file.write_text(config_file.read_text().replace('string_value: "gpu"', 'string_value: "cpu"'))
    with server:
        cpu, gpu = (
            triton_server.create_client().get_model_config("emowatch").config
            for triton_server in (triton, server)
        )
        assert (gpu.input, gpu.output) == (cpu.input, cpu.output)
        assert gpu.max_batch_size > cpu.max_batch_size
        assert gpu.HasField("dynamic_batching")
        assert server.log.count("is warm") == gpu.instance_group[0].count > 1
        inputs = [SHORT_TURN, LONG_TURN]
        assert TritonEngine(server.address).step(inputs) == TritonEngine(triton.address).step(inputs)


def test_paused_triton_raises_engine_unavailable_error_until_it_resumes(triton):
    engine = TritonEngine(triton.address, timeout=2)
    expected = engine.step([SHORT_TURN])
    triton.pause()
    with pytest.raises(EngineUnavailableError, match="DEADLINE"):
        engine.step([SHORT_TURN])
    triton.resume()
    assert engine.step([SHORT_TURN]) == expected


def test_engine_created_during_an_outage_connects_after_recovery(triton):
    triton.stop()
    engine = TritonEngine(triton.address)
    with pytest.raises(EngineUnavailableError, match=triton.address):
        engine.step([SHORT_TURN] * 100)
    triton.start()
    assert len(engine.step([SHORT_TURN] * 100)) == 100


def test_version_change_raises_model_changed_error_before_any_new_result(tmp_path):
    model_directory = shutil.copytree(get_default_model_directory(), tmp_path / "next")
    new_manifest = dataclasses.replace(
        Manifest.load(model_directory), version="f" * len(Manifest.load(model_directory).version)
    )
    (model_directory / MANIFEST_FILE).write_text(new_manifest.to_json())

    with TritonServer() as triton:
        engine = TritonEngine(triton.address)
        [old_result] = engine.step([SHORT_TURN])
        triton.add_version(model_directory)
        with pytest.raises(ModelChangedError):
            engine.step([SHORT_TURN])
        assert engine.manifest == new_manifest
        with pytest.raises(ModelChangedError):
            engine.step([SHORT_TURN._replace(memory=old_result.memory)])
        assert engine.step([SHORT_TURN])[0].heads == old_result.heads

        triton.add_version(get_default_model_directory())  # the documented way to roll back
        with pytest.raises(ModelChangedError):
            engine.step([SHORT_TURN])
        assert engine.step([SHORT_TURN]) == [old_result]


def test_tls_is_verified_in_both_directions(certificates, tmp_path):
    def score_turn(**tls):
        return TritonEngine.from_settings(Settings(triton=triton.address, **tls)).step([SHORT_TURN])

    identity = {"triton_cert": certificates.cert, "triton_key": certificates.key}
    with TritonServer(tls=certificates) as triton:
        assert len(score_turn(triton_ca=certificates.ca, **identity)) == 1
        for invalid_tls in (
            {},
            {"triton_ca": certificates.ca},
            {"triton_ca": Certificates(tmp_path).ca, **identity},
        ):
            with pytest.raises(EngineUnavailableError):
                score_turn(**invalid_tls)
