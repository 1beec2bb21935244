"""Times every way of running emowatch, and the paper's model, and prints the tables of docs/speed.md.

    python -m benchmarks.speed data --float-parent float-model

To measure only the rates of `emowatch analyze`, on EmoWOZ's test set or on another corpus:

    python -m benchmarks.speed data --only analyze
    python -m benchmarks.speed data --only analyze --corpus abcd/dev.jsonl.gz

It needs Linux, two idle cores and the `dev` extra. A full run also needs the `train` extra, redis-server and
`.ci/install-triton`; it starts its own servers, and downloads BERT-base and MiniLM. The parts `training` and
`fidelity` need labels, so they read EmoWOZ's train and dev sets regardless of --corpus.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import commands, http_api, report, workers, workloads
from benchmarks.speed.timing import Timing, limit_cores, run_module

PARTS = (
    "analyze",
    "shapes",
    "api",
    "http",
    "worker",
    "triton",
    "faust",
    "graph",
    "training",
    "paper",
    "fidelity",
)
REPETITION_COUNT = 3

ANALYZE_ROW = "`analyze`"
WORKER_ROW = "worker, model in-process"
TRITON_WORKER_ROW = "worker with Triton: the worker"
FAUST_ROW = "a Faust agent that forwards each record"
PAPER_ROWS = {
    "torch": "the paper's model in PyTorch",
    "dynamic_int8": "the paper's model in int8, quantized by ONNX Runtime",
    "static_int8": "the paper's model in int8, through emowatch's export",
}


class Benchmark:
    """Has a `measure_` method for each of `PARTS`. `timings` maps (row name, core count) to a `Timing`."""

    def __init__(self, arguments, temporary_directory):
        self.arguments, self.temporary_directory = arguments, temporary_directory
        self.corpus_path = arguments.corpora_directory / arguments.corpus
        dialogues = workloads.read_dialogues(self.corpus_path)
        self.dialogues = dialogues[: self.scale_count(len(dialogues))]
        self.turns = workloads.flatten_dialogues(self.dialogues)
        self.duration_seconds = max(1.0, 15 * arguments.scale)
        self.timings, self.fidelity = {}, {}

    def scale_count(self, count):
        return max(2, round(count * self.arguments.scale))

    def measure_analyze(self):
        timings_by_core_count = {1: [], 2: []}
        for core_count in [1, 2] * REPETITION_COUNT:
            with limit_cores(core_count):
                timings_by_core_count[core_count].append(self._time_command("analyze", self.turns))
        for core_count, timings in timings_by_core_count.items():
            median_timing = sorted(timings, key=lambda timing: timing.wall_seconds)[REPETITION_COUNT // 2]
            with limit_cores(core_count):
                median_timing.startup_seconds = self._measure_startup("analyze")
            self.timings[ANALYZE_ROW, core_count] = median_timing

    def measure_shapes(self):
        short_turns = workloads.select_short_turns(self.turns)
        long_turns = workloads.build_long_turns(self.dialogues)
        for shape, turns in {
            f"turns of up to {workloads.SHORT_TURN_MAX_WORDS} words": short_turns,
            f"{workloads.JOINED_TURN_COUNT} turns joined in each": long_turns,
            "one long conversation": workloads.merge_conversations(self.turns[: self.scale_count(2000)]),
        }.items():
            if turns:
                self.timings[f"{ANALYZE_ROW}, {shape}", 2] = self._time_command("analyze", turns)
        timing = self.timings["`backtest`", 2] = self._time_command("backtest", self.turns)
        timing.startup_seconds = self._measure_startup("backtest")

    def measure_api(self):
        fields = run_module(
            "python_api", self.corpus_path, self.scale_count(10_000), self.duration_seconds / 2
        )
        self.timings["`Monitor.observe`", 2] = Timing(**fields)

    def measure_http(self):
        timing = http_api.measure_server(self.dialogues, self.scale_count(5000), self.duration_seconds / 2)
        self.timings["HTTP, one turn per request", 2] = timing

    def measure_worker(self):
        [self.timings[WORKER_ROW, 2]] = workers.measure_worker(
            self.dialogues, self.scale_count(15_000), self.duration_seconds, use_triton=False
        )

    def measure_triton(self):
        timings = workers.measure_worker(
            self.dialogues, self.scale_count(15_000), self.duration_seconds, use_triton=True
        )
        self.timings[TRITON_WORKER_ROW, 2], self.timings["worker with Triton: Triton", 2] = timings

    def measure_faust(self):
        self.timings[FAUST_ROW, 2] = workers.measure_forwarder(self.dialogues, self.scale_count(15_000))

    def measure_graph(self):
        with limit_cores(1):
            fields = run_module("graph", self.corpus_path, self.scale_count(4096), self.duration_seconds / 5)
        self.timings["the ONNX graph only", 1] = Timing(**fields)

    def measure_training(self):
        corpus_path = self.arguments.corpora_directory / "emowoz/train.jsonl.gz"
        timing = commands.time_epoch(corpus_path, self.scale_count(200), self.temporary_directory)
        timing.startup_seconds = commands.time_epoch(corpus_path, 1, self.temporary_directory).wall_seconds
        self.timings["`emowatch-trainer fit`, one epoch", 2] = timing

    def measure_paper(self):
        results = run_module(
            "paper", self.corpus_path, len(self.dialogues), self.arguments.paper, self.scale_count(192)
        )
        self.timings |= {(PAPER_ROWS[variant], 1): Timing(**fields) for variant, fields in results.items()}

    def measure_fidelity(self):
        corpus_path = self.arguments.corpora_directory / "emowoz/dev.jsonl.gz"
        self.fidelity = run_module(
            "fidelity", corpus_path, self.scale_count(1100), *filter(None, [self.arguments.float_parent])
        )

    def compute_ratios(self):
        """Return the ratios, by description, for which both timings were measured."""
        comparisons = {
            f"rate of {ANALYZE_ROW} to that of {row}": ("rate", (ANALYZE_ROW, 1), (row, 1))
            for row in PAPER_ROWS.values()
        } | {
            f"rate of {ANALYZE_ROW} on two cores to that on one": (
                "rate",
                (ANALYZE_ROW, 2),
                (ANALYZE_ROW, 1),
            ),
            "CPU time of the worker with Triton to that of the Faust agent": (
                "cpu_seconds_per_turn",
                (TRITON_WORKER_ROW, 2),
                (FAUST_ROW, 2),
            ),
        }
        return {
            description: getattr(self.timings[numerator], field) / divisor
            for description, (field, numerator, denominator) in comparisons.items()
            if {numerator, denominator} <= self.timings.keys()
            and (divisor := getattr(self.timings[denominator], field))
        }

    def print_report(self):
        tables = (
            report.format_timings(self.timings),
            report.format_latencies(self.timings),
            report.format_ratios(self.compute_ratios()),
        )
        print(f"Corpus: {self.arguments.corpus}\n", *filter(None, tables), sep="\n")
        for row, core_count in (ANALYZE_ROW, 1), (WORKER_ROW, 2):
            if timing := self.timings.get((row, core_count)):
                core_hours = timing.cpu_seconds_per_turn * 1e6 / 3600
                print(f"A million turns take {core_hours:.2f} core-hours in {row}.")
        if fidelity := self.fidelity:
            print(
                f"Float16 matches int8 on {fidelity['agreement']:.1%} of {fidelity['label_count']:,} labels."
            )
        if "float" in fidelity:
            print(
                f"Weighted F1 on dev is {fidelity['int8']:.2f} in int8, and {fidelity['float']:.2f} in float."
            )

    def _time_command(self, subcommand, turns):
        return commands.time_command(subcommand, turns, self.temporary_directory)

    def _measure_startup(self, subcommand):
        return commands.measure_startup(subcommand, self.dialogues[0], self.temporary_directory)


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "corpora_directory", type=Path, help="the directory that `emowatch-trainer data` writes"
    )
    parser.add_argument(
        "--corpus",
        default="emowoz/test.jsonl.gz",
        help="the turns to time: a path in corpora_directory, or an absolute one (default: %(default)s)",
    )
    parser.add_argument("--model", type=Path, help="a model directory to use instead of the shipped model")
    parser.add_argument("--float-parent", type=Path, help="the same training run, exported with --float")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=f"any of: {', '.join(PARTS)}"
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        help="multiplies each workload's size; use less than 1 for a smoke test",
    )
    parser.add_argument("--paper", default="google-bert/bert-base-uncased", help="the baseline's encoder")
    arguments = parser.parse_args()
    if not (corpus_path := arguments.corpora_directory / arguments.corpus).is_file():
        parser.error(f"the corpus file {corpus_path} does not exist")
    return arguments


def main():
    arguments = parse_arguments()
    # These variables could select a production store, or change thread counts and allocator behaviour.
    for name in list(os.environ):
        if name.startswith(("EMOWATCH_", "OMP_", "MKL_", "MALLOC_")) and name != "EMOWATCH_TEST_KAFKA":
            del os.environ[name]
    if arguments.model:
        os.environ["EMOWATCH_MODEL"] = str(arguments.model.resolve())

    failures = []
    with tempfile.TemporaryDirectory() as temporary_directory, limit_cores(2):
        benchmark = Benchmark(arguments, Path(temporary_directory))
        for part in arguments.only:
            start_time = time.perf_counter()
            try:
                getattr(benchmark, f"measure_{part}")()
            except Exception as error:  # The other parts' results are still reported.
                failures.append(f"{part} failed: {error!r}")
            print(f"{part}: {time.perf_counter() - start_time:.0f} s", file=sys.stderr)

    benchmark.print_report()
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
