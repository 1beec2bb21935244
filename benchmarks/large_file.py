"""Measures the peak memory of `emowatch analyze` on a very large file, as JSON Lines, a JSON list and CSV.

    python -m benchmarks.large_file

It uses the tests' fake engine, so the model's memory is excluded. Every turn has an id, and no conversation
ends: each has ten turns, and 100 are interleaved at a time. It requires Linux.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.sample_conversation import SAMPLE_TURNS

FORMAT_NAMES = {"jsonl": "JSON Lines", "json": "a JSON list on one line", "csv": "CSV"}


def generate_turns(turn_count: int) -> Iterator[dict[str, object]]:
    for index in range(turn_count):
        sample_turn = SAMPLE_TURNS[index // 100 % 10]
        conversation_id = f"c-{index // 1000}-{index % 100}"
        yield {
            "conversation_id": conversation_id,
            "turn_id": index,
            "speaker": sample_turn["speaker"],
            "text": sample_turn["text"],
        }


def write_input_file(path: Path, turn_count: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["conversation_id", "turn_id", "speaker", "text"])
            writer.writeheader()
            writer.writerows(generate_turns(turn_count))
        elif path.suffix == ".json":
            file.writelines(
                ("," if index else "[") + json.dumps(turn)
                for index, turn in enumerate(generate_turns(turn_count))
            )
            file.write("]")
        else:
            file.writelines(json.dumps(turn) + "\n" for turn in generate_turns(turn_count))


def get_peak_memory_mib(pid: int | str) -> float:
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert match
    return int(match[1]) / 1024


def measure_peak_memory(path: Path, turn_count: int) -> tuple[float, float]:
    """Return the peak MiB of `analyze` on `path` after a tenth of `turn_count` turns, and at the end."""
    command = [sys.executable, "-m", "benchmarks.large_file", "--analyze", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        scored_count, early_peak = 0, 0.0
        for line in process.stdout:
            if b'"turn_id"' in line and (scored_count := scored_count + 1) == turn_count // 10:
                early_peak = get_peak_memory_mib(process.pid)
    if process.returncode or scored_count != turn_count:
        sys.exit(f"{path.name}: {scored_count:,} of {turn_count:,} turns were scored")
    return early_peak, float(line)


def run_analyze(path: str) -> None:
    """Run `analyze` on `path` with the fake engine, print the peak memory, and exit."""
    from emowatch import cli
    from tests.support.fakes import FakeEngine

    engine = FakeEngine()
    engine.calls = deque(maxlen=0)  # By default, the fake engine retains every input.
    with patch("emowatch.monitor.core.open_engine", lambda settings: engine):
        exit_code = cli.app(["analyze", "--summary", path], standalone_mode=False)
    print(get_peak_memory_mib("self"))
    sys.exit(exit_code)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--turns", type=int, default=1_000_000)
    parser.add_argument("--analyze", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.analyze:
        run_analyze(arguments.analyze)
    turn_count = arguments.turns
    print(f"| file | MiB on disk | peak MiB after {turn_count // 10:,} turns | after {turn_count:,} |")
    print("|---|---|---|---|")
    for suffix, format_name in FORMAT_NAMES.items():
        with TemporaryDirectory() as directory:
            write_input_file(path := Path(directory, f"turns.{suffix}"), turn_count)
            early_peak, final_peak = measure_peak_memory(path, turn_count)
            file_mib = path.stat().st_size / 2**20
            print(f"| {format_name} | {file_mib:.0f} | {early_peak:.0f} | {final_peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
