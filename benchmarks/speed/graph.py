"""Times only the ONNX graph, from token ids to probabilities, on the CPU. `benchmarks.gpu` times a GPU."""

import json
import sys
import time
from dataclasses import asdict

from benchmarks.recording import record_graph_runs
from benchmarks.speed import workloads
from benchmarks.speed.timing import Timing
from emowatch.model.engine import InferenceInput
from emowatch.model.onnx_engine import OnnxEngine
from emowatch.model.onnx_sessions import CPU

BATCH_SIZE = 1024


def main(corpus_path, turn_count, duration_seconds):
    turns = workloads.flatten_dialogues(workloads.read_dialogues(corpus_path))[: int(turn_count)]
    inputs = [InferenceInput(turn["text"], turn["speaker"], (), b"") for turn in turns]
    batches = [inputs[start : start + BATCH_SIZE] for start in range(0, len(inputs), BATCH_SIZE)]
    engine = OnnxEngine(workloads.get_model_directory(), threads=1, device=CPU)
    feeds = record_graph_runs(engine, batches).feeds

    start_time, start_cpu_time, pass_count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - start_time < float(duration_seconds):
        for feed in feeds:
            engine.session.run(None, feed)
        pass_count += 1
    timing = Timing(
        pass_count * len(turns), time.perf_counter() - start_time, time.process_time() - start_cpu_time
    )
    print(json.dumps(asdict(timing)))


if __name__ == "__main__":
    main(*sys.argv[1:])
