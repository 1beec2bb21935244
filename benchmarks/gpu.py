"""Checks the GPU's labels against the CPU's, and times the graph, the in-process engine and Triton on it.

    python -m benchmarks.gpu CORPUS.jsonl.gz

Without a GPU, it times only the host's share, with the graph's outputs replayed. That bounds the rate.
"""

import argparse
import multiprocessing
import time
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

import numpy as np

from benchmarks.recording import record_graph_runs
from benchmarks.speed import workloads
from emowatch.model import triton_codec
from emowatch.model.engine import InferenceInput
from emowatch.model.manifest import get_default_model_directory
from emowatch.model.onnx_engine import OnnxEngine
from emowatch.model.onnx_sessions import CPU, GPU
from emowatch.model.triton_engine import TritonEngine
from tests.support.servers import TritonServer

BATCH_COUNT = 4
AGREEMENT_DIALOGUE_COUNT = 200
PAPER_BATCH_SHAPE = (512, 128)


class ReplayingSession:
    """Returns recorded outputs of the right shape, and runs no graph."""

    def __init__(self, outputs):
        self.outputs = outputs

    def run(self, output_names, feed):
        return self.outputs[feed["ids"].shape]


def measure_rate(run_batches, turn_count, seconds):
    """Return the turns per second of `run_batches`, which handles `turn_count` turns in each call."""
    run_batches()
    start, call_count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        run_batches()
        call_count += 1
    return call_count * turn_count / elapsed


def predict_labels(engine, dialogues):
    """Return the index of the most likely emotion of each user turn, with memory carried between turns."""
    labels, memories = [], defaultdict(bytes)
    for wave in zip_longest(*dialogues):
        turns = {index: turn._replace(memory=memories[index]) for index, turn in enumerate(wave) if turn}
        for (index, turn), result in zip(turns.items(), engine.step(list(turns.values())), strict=True):
            memories[index] = result.memory
            if turn.speaker == "user":
                labels.append(np.argmax(result.heads["emotion"]))
    return np.array(labels)


def measure_engine(engine, batches, seconds):
    """Print the rates of the graph and of `engine`, and the host's time for a turn in Triton's backend."""
    turn_count, session = sum(map(len, batches)), engine.session
    recording = record_graph_runs(engine, batches)

    engine.session = ReplayingSession(recording.outputs)
    requests = [triton_codec.encode_inputs(batch) for batch in batches]

    def serve_requests():
        for request in requests:
            triton_codec.encode_outputs(
                engine.compute_outputs(triton_codec.decode_inputs(request)), slice(None)
            )

    print(
        f"host's share, tokenizer included: {1e6 / measure_rate(serve_requests, turn_count, seconds):.1f} µs"
    )
    engine.session = session
    if engine.provider == GPU.provider:
        rate = measure_rate(
            lambda: [session.run(None, feed) for feed in recording.feeds], turn_count, seconds
        )
        print(f"graph, from and to host memory: {rate:,.0f} turns/s")
        rate = measure_rate(lambda: [engine.step(batch) for batch in batches], turn_count, seconds)
        print(f"in-process engine, one thread: {rate:,.0f} turns/s")


def run_triton_client(address, batches, seconds, barrier):
    engine = TritonEngine(address)
    turns = [turn for batch in batches for turn in batch]
    engine.step(turns)
    barrier.wait()
    return measure_rate(lambda: engine.step(turns), len(turns), seconds)


def measure_triton(model_directory, batches, seconds, client_count):
    context = multiprocessing.get_context("spawn")
    with (
        TritonServer(model_directory, config="gpu") as server,
        context.Manager() as manager,
        context.Pool(client_count) as pool,
    ):
        arguments = server.address, batches, seconds, manager.Barrier(client_count)
        rates = pool.starmap(run_triton_client, [arguments] * client_count, chunksize=1)
    print(f"Triton, {client_count} clients: {sum(rates):,.0f} turns/s")


def measure_paper_model(seconds):
    """Print the rate of BERT-base on 128 tokens a turn. Its weights are random, which changes no timing."""
    import torch
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig()).half().cuda().eval()
    ids = torch.randint(1000, PAPER_BATCH_SHAPE)
    with torch.inference_mode():
        rate = measure_rate(lambda: model(ids.cuda()).pooler_output.cpu(), len(ids), seconds)
    print(f"the paper's model, PyTorch in float16: {rate:,.0f} turns/s")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", type=Path, default=get_default_model_directory())
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--clients", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=3, help="the duration of each measurement")
    arguments = parser.parse_args()

    dialogues = [
        [InferenceInput(turn["text"], turn["speaker"], (), b"") for turn in dialogue]
        for dialogue in workloads.read_dialogues(arguments.corpus)
    ]
    turns, size = [turn for dialogue in dialogues for turn in dialogue], arguments.batch_size
    batches = [turns[start : start + size] for start in range(0, min(BATCH_COUNT * size, len(turns)), size)]
    engine = OnnxEngine(arguments.model, threads=1)
    print(f"{engine.manifest.id} on {engine.provider}, in batches of {size:,} turns")
    if engine.provider != GPU.provider:
        print("There is no GPU: the graph, the engine, Triton and the agreement are not measured.")
        engine.device = GPU._replace(provider=CPU.provider, half=False)
        measure_engine(engine, batches, arguments.seconds)
        return

    sample = dialogues[:AGREEMENT_DIALOGUE_COUNT]
    matches = predict_labels(engine, sample) == predict_labels(
        OnnxEngine(arguments.model, device=CPU), sample
    )
    print(f"labels as on the CPU: {matches.mean():.2%} of {len(matches):,}")
    measure_engine(engine, batches, arguments.seconds)
    measure_triton(arguments.model, batches, arguments.seconds, arguments.clients)
    measure_paper_model(arguments.seconds)


if __name__ == "__main__":
    main()
