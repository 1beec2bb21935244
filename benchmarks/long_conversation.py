"""Compares the processing time of a conversation's 2,000th turn with that of its 10th, on each store.

    python -m benchmarks.long_conversation

It needs redis-server, and starts its own instance. Short conversations and the long one alternately receive
the same turn, in batches of one, so that other load on the machine affects both equally.
"""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, time

from benchmarks.sample_conversation import SAMPLE_TURNS
from emowatch import Monitor, Turn
from emowatch.ingest.validation import accept_turn
from emowatch.settings import Settings
from tests.support.servers import RedisServer

SHORT_LENGTH = 10


def make_turn(conversation_id: str, turn_id: int, sample_index: int) -> Turn:
    overrides = {"conversation_id": conversation_id, "turn_id": turn_id, "timestamp": None}
    return Turn(**SAMPLE_TURNS[sample_index % len(SAMPLE_TURNS)] | overrides)


def time_turn(monitor: Monitor, turn: Turn) -> tuple[float, float]:
    """Process `turn`, and return the milliseconds in total and excluding inference."""
    start_time = perf_counter()
    result = monitor.save_batch([accept_turn(turn, received_time=time())], use_outbox=True)
    monitor.mark_published(result)
    seconds = perf_counter() - start_time
    return 1000 * seconds, 1000 * (seconds - sum(timing.seconds for timing in result.inference_timings))


def measure_store(store_name: str, settings: Settings, long_length: int, sample_count: int) -> None:
    """Print the median time of `sample_count` turns, at position `SHORT_LENGTH` and from `long_length` on."""
    with Monitor(settings) as monitor:
        monitor.observe(make_turn("long", index, index) for index in range(long_length - 1))
        monitor.observe(
            make_turn(f"short-{sample_index}", index, index)
            for sample_index in range(sample_count)
            for index in range(SHORT_LENGTH - 1)
        )
        short_timings, long_timings = [], []
        for index in range(sample_count):
            short_timings.append(time_turn(monitor, make_turn(f"short-{index}", SHORT_LENGTH, index)))
            long_timings.append(time_turn(monitor, make_turn("long", long_length + index, index)))
    long_positions = f"{long_length:,} to {long_length + sample_count - 1:,}"
    for position, timings in (SHORT_LENGTH, short_timings), (long_positions, long_timings):
        total_ms, overhead_ms = (median(column) for column in zip(*timings, strict=True))
        print(f"| {store_name} | {position} | {total_ms:.2f} | {overhead_ms:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--samples", type=int, default=100)
    arguments = parser.parse_args()
    print("| store | turn | median ms | excluding inference |\n|---|---|---|---|")
    with RedisServer() as redis, TemporaryDirectory() as directory:
        measure_store("Redis", Settings(redis=redis.url), arguments.turns, arguments.samples)
        measure_store(
            "SQLite", Settings(redis=None, data_dir=Path(directory)), arguments.turns, arguments.samples
        )


if __name__ == "__main__":
    main()
