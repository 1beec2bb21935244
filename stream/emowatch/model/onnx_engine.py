"""Runs a model directory on ONNX Runtime: the in-process engine, which the Triton model also wraps.

The graph takes `ids` and `mask` (a turn's tokens), `user` (1 or 0), `slots` (1 where the bot has filled
that slot of the `slots` head), and the memory: `history` (integers) and `state` (floats), zero at first.
It returns the manifest's heads, then the next `history` and `state`. Every tensor has a batch axis.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from emowatch.errors import ModelChangedError, ModelError
from emowatch.model.engine import InferenceInput, InferenceResult
from emowatch.model.manifest import FLAG_HEADS, GRAPH_FILE, TOKENIZER_FILE, Manifest
from emowatch.model.onnx_sessions import DeviceConfig, open_fastest_session, open_session
from emowatch.model.outputs import BatchOutputs, get_head_columns
from emowatch.model.tokenization import TokenChunker

INPUT_NAMES = ("ids", "mask", "user", "slots", "history", "state")

Chunk = list[int]


class OnnxEngine:
    """An `InferenceEngine` that runs the model in this process."""

    def __init__(
        self, model_directory: Path, threads: int | None = None, device: DeviceConfig | None = None
    ) -> None:
        """Load `model_directory` on `device`, or by default on the fastest one that works.

        `threads` is the number of concurrent graph runs; by default, the number of usable cores.

        Raises:
            ModelError: The directory holds no usable model, or the model cannot run on `device`.
        """
        self.manifest = Manifest.load(model_directory)
        try:
            graph_path = model_directory / GRAPH_FILE
            self.session, self.device = (
                (open_session(graph_path, device), device) if device else open_fastest_session(graph_path)
            )
            tokenizer = Tokenizer.from_file(str(model_directory / TOKENIZER_FILE))
        except ModelError:
            raise
        except Exception as error:  # neither library has a narrower base class
            raise ModelError(f"{model_directory} is not a usable model directory: {error}") from error
        self.provider = self.device.provider
        self._chunker = TokenChunker(tokenizer, self.manifest.max_tokens)
        self._input_widths = {tensor.name: tensor.shape[-1] for tensor in self.session.get_inputs()}
        self._slots = self.manifest.heads.get("slots", [])
        self._columns = get_head_columns(self.manifest)
        self._severities = np.array([label.severity for label in self.manifest.labels])
        self._version = self.manifest.version.encode()
        # Memory is stored for every open conversation, so it is packed into the narrowest sufficient types.
        token_type = np.min_scalar_type(tokenizer.get_vocab_size())
        self._memory_type = np.dtype(
            [
                ("version", f"S{len(self._version)}"),
                ("history", token_type, (self._input_widths["history"],)),
                ("state", "<f2", (self._input_widths["state"],)),
            ]
        )
        self._initial_memory = self._version.ljust(self._memory_type.itemsize, b"\0")
        self._pool = ThreadPoolExecutor(threads or _count_usable_cores(), "emowatch-model")

    def step(self, inputs: Sequence[InferenceInput]) -> list[InferenceResult]:
        """See `InferenceEngine.step`."""
        return self.compute_outputs(inputs).to_results(self.manifest)

    def compute_outputs(self, inputs: Sequence[InferenceInput]) -> BatchOutputs:
        """Return what `step` returns for `inputs`, as arrays."""
        self._validate_memories(inputs)
        chunks = self._chunker.split_texts([turn.text for turn in inputs])
        outputs = self._run_chunks(inputs, [turn_chunks[0] for turn_chunks in chunks])
        if long_rows := [row for row, turn_chunks in enumerate(chunks) if len(turn_chunks) > 1]:
            user_rows = [row for row in long_rows if inputs[row].speaker == "user"]
            self._add_user_chunks(outputs, inputs, chunks, user_rows)
            system_rows = [row for row in long_rows if inputs[row].speaker == "system"]
            self._add_system_chunks(outputs, inputs, chunks, system_rows)
        return outputs

    def warm_up(self, row_count: int) -> None:
        """Run `row_count` rows of every width, so that no turn waits for kernel selection or allocation."""
        row_count = row_count if self.device.half else 1  # a CPU selects no kernels
        for width in range(self.manifest.max_tokens, 1, -self.device.width_step):
            self._run_chunks([InferenceInput("", "user", (), b"")] * row_count, [[0] * width] * row_count)

    def _validate_memories(self, inputs: Sequence[InferenceInput]) -> None:
        memories = [turn.memory for turn in inputs if turn.memory]
        if not all(memory.startswith(self._version) for memory in memories):
            raise ModelChangedError(f"an input's memory is not from the current model, {self.manifest.id}")
        if sizes := set(map(len, memories)) - {len(self._initial_memory)}:
            raise ValueError(f"memory has {min(sizes)} bytes; expected 0 or {len(self._initial_memory)}")

    def _add_user_chunks(
        self,
        outputs: BatchOutputs,
        inputs: Sequence[InferenceInput],
        chunks: list[list[Chunk]],
        rows: list[int],
    ) -> None:
        """Score each later chunk of `rows` separately, and keep the most severe chunk in `outputs`.

        One abusive chunk thus determines the result, however many neutral chunks there are.
        """
        later_chunks = [(row, chunk) for row in rows for chunk in chunks[row][1:]]
        chunk_outputs = self._run_chunks(
            [inputs[row] for row, _ in later_chunks], [chunk for _, chunk in later_chunks]
        )
        for (row, _), probabilities, memory in zip(later_chunks, *chunk_outputs, strict=True):
            self._share_flags(probabilities, outputs.probabilities[row])
            if self._get_severity(probabilities) > self._get_severity(outputs.probabilities[row]):
                outputs.probabilities[row], outputs.memories[row] = probabilities, memory

    def _add_system_chunks(
        self,
        outputs: BatchOutputs,
        inputs: Sequence[InferenceInput],
        chunks: list[list[Chunk]],
        rows: list[int],
    ) -> None:
        """Score the later chunks of `rows` in order, each with the memory of the one before."""
        index = 1
        while rows := [row for row in rows if index < len(chunks[row])]:
            next_inputs = [inputs[row]._replace(memory=outputs.memories[row]) for row in rows]
            chunk_outputs = self._run_chunks(next_inputs, [chunks[row][index] for row in rows])
            for row, probabilities, memory in zip(rows, *chunk_outputs, strict=True):
                self._share_flags(probabilities, outputs.probabilities[row])
                outputs.probabilities[row], outputs.memories[row] = probabilities, memory
            index += 1

    def _share_flags(self, first: NDArray[Any], second: NDArray[Any]) -> None:
        """Set each flag of both rows of probabilities to the higher of the two."""
        for columns in (self._columns[head] for head in FLAG_HEADS if head in self._columns):
            first[columns] = second[columns] = np.maximum(first[columns], second[columns])

    def _get_severity(self, probabilities: NDArray[Any]) -> tuple[int, float]:
        """Return the severity of the most likely emotion, then the expected severity."""
        emotion = probabilities[self._columns["emotion"]]
        return self._severities[emotion.argmax()], self._severities @ emotion

    def _run_chunks(self, inputs: Sequence[InferenceInput], chunks: Sequence[Chunk]) -> BatchOutputs:
        """Return the outputs for each of `chunks`, with the speaker, slots and memory of its input."""
        column_count = sum(map(len, self.manifest.heads.values()))
        outputs = BatchOutputs(
            np.empty((len(inputs), column_count), np.float32), np.empty(len(inputs), object)
        )

        def run_group(group: tuple[int, list[int]]) -> None:
            width, rows = group
            feed = self._build_feed([inputs[row] for row in rows], [chunks[row] for row in rows], width)
            *heads, history, state = self.session.run(None, feed)
            memories = np.empty(len(rows), self._memory_type)
            memories["version"], memories["history"], memories["state"] = self._version, history, state
            outputs.probabilities[rows] = np.concatenate(heads, axis=1)
            outputs.memories[rows] = memories.view(f"V{memories.itemsize}").astype(object)

        groups = list(self._group_rows(chunks))
        list((self._pool.map if len(groups) > 1 else map)(run_group, groups))
        return outputs

    def _group_rows(self, chunks: Sequence[Chunk]) -> Iterator[tuple[int, list[int]]]:
        """Yield the padded width and the row indices of each graph run, widest first to balance the threads.

        A row's width depends on that row alone, since the order of a sum depends on its length.
        """
        width_step, max_tokens = self.device.width_step, self.manifest.max_tokens
        rows_by_width = defaultdict(list)
        for row, chunk in enumerate(chunks):
            rows_by_width[len(chunk) + -len(chunk) % width_step].append(row)
        for padded_width, rows in sorted(rows_by_width.items(), reverse=True):
            width = min(padded_width, max_tokens)
            run_count = min(-(-len(rows) * width // self.device.tokens_per_run), len(rows))
            yield from ((width, rows[run_index::run_count]) for run_index in range(run_count))

    def _build_feed(
        self, inputs: Sequence[InferenceInput], chunks: Sequence[Chunk], width: int
    ) -> dict[str, NDArray[Any]]:
        packed_memories = b"".join([turn.memory or self._initial_memory for turn in inputs])
        memories = np.frombuffer(packed_memories, self._memory_type)
        mask = np.arange(width) < np.array(list(map(len, chunks)))[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.fromiter(chain.from_iterable(chunks), np.int64)
        slots = np.zeros((len(inputs), len(self._slots)), np.float32)
        for row, turn in enumerate(inputs):
            if turn.slots:
                slots[row] = [slot in turn.slots for slot in self._slots]
        feed: dict[str, NDArray[Any]] = {
            "ids": ids,
            "mask": mask.astype(np.int64),
            "user": np.array([turn.speaker == "user" for turn in inputs], np.float32)[:, None],
            "slots": slots,
            "history": memories["history"].astype(np.int64),
            "state": memories["state"].astype(np.float32),
        }
        return {name: feed[name] for name in self._input_widths}


def _count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
