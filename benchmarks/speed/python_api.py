"""Times the Python API. It runs in a separate process, so that its startup and memory can be measured."""

import json
import os
import sys
import time
from dataclasses import asdict

from benchmarks.speed import workloads
from benchmarks.speed.timing import Timing, get_peak_memory_mib, schedule_arrivals

TURNS_PER_CALL = 2048


def main(corpus_path, turn_count, duration_seconds):
    dialogues = workloads.read_dialogues(corpus_path)
    start_time = time.perf_counter()
    from emowatch import Monitor

    with Monitor() as monitor:
        startup_seconds = time.perf_counter() - start_time
        turns = workloads.interleave_turns(dialogues, int(turn_count), "throughput")
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        for start in range(0, len(turns), TURNS_PER_CALL):
            monitor.observe(turns[start : start + TURNS_PER_CALL])
        timing = Timing(
            len(turns),
            time.perf_counter() - start_time,
            time.process_time() - start_cpu_time,
            startup_seconds,
        )

        rate, latencies = timing.rate / 2, []
        turns = workloads.interleave_turns(dialogues, int(rate * float(duration_seconds)), "latency")
        for arrivals in schedule_arrivals(turns, rate):
            monitor.observe(turn for _, turn in arrivals)
            latencies += [time.perf_counter() - scheduled_time for scheduled_time, _ in arrivals]
    timing.record_latencies(rate, latencies)
    timing.peak_memory_mib = get_peak_memory_mib(os.getpid())
    print(json.dumps(asdict(timing)))


if __name__ == "__main__":
    main(*sys.argv[1:])
