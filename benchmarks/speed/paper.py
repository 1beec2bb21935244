"""Times the paper's model as a baseline: BERT-base, with one pass per turn over the latest 128 tokens.

Only the encoder is timed. It is too slow for a whole corpus, so the inputs are sorted by length and batched,
and evenly spaced batches are timed.
"""

import json
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

import numpy as np
import onnx
import torch
from torch import nn

from benchmarks.speed import workloads
from benchmarks.speed.timing import Timing, limit_cores
from emowatch.model.onnx_engine import INPUT_NAMES
from emowatch.model.onnx_sessions import CPU, open_session
from emowatch_trainer.export.onnx_export import ExportWrapper, suppress_warnings, trace_graph
from emowatch_trainer.export.quantization import quantize_graph
from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.recipe import EncoderConfig

MAX_TOKENS = 128
TORCH_BATCH_SIZE = 16
ONNX_BATCH_SIZE = CPU.tokens_per_run // MAX_TOKENS


class BertBaseline(nn.Module):
    """Wraps `encoder` in the subset of the `DialogueModel` interface that the trainer's export uses."""

    history_size = state_size = 1
    head_names: ClassVar = {"first": []}

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, ids, mask):
        return self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state[:, 0]

    def step(self, ids, mask, user, slots, history, state):
        return {"first": encoders.encode_tokens(self.encoder, ids, mask)[:, 0]}, history + 1, state + 1


def time_batches(run_batch, token_rows, batch_size, turn_count):
    """Time `run_batch` on one core with about `turn_count` of `token_rows`. Return a `Timing` as a dict."""
    starts = np.linspace(
        0, len(token_rows) - batch_size, 2 * max(1, turn_count // batch_size) + 1, dtype=int
    )[1::2]
    batches = []
    for batch in (token_rows[start : start + batch_size] for start in starts):
        ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
        batches.append((ids, (ids > 0).astype(np.int64)))
    with limit_cores(1):
        run_batch(*batches[0])
        start_time, start_cpu_time = time.perf_counter(), time.thread_time()
        for batch in batches:
            run_batch(*batch)
        return asdict(
            Timing(
                batch_size * len(batches),
                time.perf_counter() - start_time,
                time.thread_time() - start_cpu_time,
            )
        )


def build_dynamic_int8_runner(model):
    """Return a function that runs `model` after ONNX Runtime's dynamic quantization."""
    from onnxruntime.quantization import quantize_dynamic

    example_inputs = torch.ones(2, 5, dtype=torch.int64), torch.ones(2, 5, dtype=torch.int64)
    dynamic_axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    with suppress_warnings(), tempfile.TemporaryDirectory() as temporary_directory:
        graph = torch.onnx.export(
            model,
            example_inputs,
            input_names=["ids", "mask"],
            dynamic_shapes=[dynamic_axes] * 2,
            opset_version=20,
            verbose=False,
        ).model_proto
        graph.graph.ClearField("value_info")  # These shapes break the quantizer's shape inference.
        quantize_dynamic(
            graph,
            path := Path(temporary_directory, "int8.onnx"),
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
        )
        session = open_session(onnx.load(path).SerializeToString())
    return lambda ids, mask: session.run(None, {"ids": ids, "mask": mask})


def build_static_int8_runner(model, calibration_row):
    """Return a function that runs `model` after emowatch's static quantization.

    GPTQ rounding is skipped: it takes a minute, and does not affect speed.
    """
    with patch(
        "emowatch_trainer.export.quantization._round_with_gptq",
        lambda matrix, _: matrix.round().to(torch.int8),
    ):
        graph = quantize_graph(trace_graph(ExportWrapper(model, {}).eval(), 1), [[(calibration_row, True)]])
    session = open_session(graph.SerializeToString())

    def run_batch(ids, mask):
        floats, integers = np.zeros((len(ids), 1), np.float32), np.zeros((len(ids), 1), np.int64)
        return session.run(
            None, dict(zip(INPUT_NAMES, (ids, mask, floats, floats, integers, floats), strict=True))
        )

    return run_batch


def main(corpus_path, dialogue_count, encoder_name, turn_count):
    encoder, tokenizer = encoders.load_encoder(EncoderConfig(name=encoder_name, dropout=0), encoder_name)
    model = BertBaseline(encoder).eval()
    histories = [
        " ".join(f"{turn['speaker']}: {turn['text']}" for turn in reversed(dialogue[:end]))
        for dialogue in workloads.read_dialogues(corpus_path)[: int(dialogue_count)]
        for end in range(1, len(dialogue) + 1)
    ]
    token_rows = sorted(tokenizer(histories, truncation=True, max_length=MAX_TOKENS)["input_ids"], key=len)

    torch.set_num_threads(1)
    encoder.set_attn_implementation("sdpa")
    with torch.inference_mode():
        results = {
            "torch": time_batches(
                lambda *batch: model(*map(torch.from_numpy, batch)),
                token_rows,
                TORCH_BATCH_SIZE,
                int(turn_count),
            )
        }
    encoder.set_attn_implementation("eager")
    results["dynamic_int8"] = time_batches(
        build_dynamic_int8_runner(model), token_rows, ONNX_BATCH_SIZE, int(turn_count)
    )
    results["static_int8"] = time_batches(
        build_static_int8_runner(model, token_rows[-1]), token_rows, ONNX_BATCH_SIZE, int(turn_count)
    )
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
