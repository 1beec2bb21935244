"""Measures wall time, CPU time and memory, and limits the cores that processes use. It requires Linux."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles

import psutil


@dataclass
class Timing:
    turn_count: int
    wall_seconds: float
    cpu_seconds: float
    """The total over all threads."""
    startup_seconds: float | None = None
    peak_memory_mib: float | None = None
    arrival_rate: float | None = None
    """The turns per second at which the latency percentiles were measured."""
    p50_seconds: float | None = None
    p99_seconds: float | None = None

    @property
    def rate(self):
        return self.turn_count / self.wall_seconds

    @property
    def cpu_seconds_per_turn(self):
        return self.cpu_seconds / self.turn_count

    def record_latencies(self, arrival_rate, latencies):
        percentiles = quantiles(latencies, n=100, method="inclusive")
        self.arrival_rate, self.p50_seconds, self.p99_seconds = arrival_rate, percentiles[49], percentiles[98]


@contextmanager
def limit_cores(core_count):
    """Restrict this thread, and the processes that it starts inside the context, to `core_count` cores."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(previous_cores)[-core_count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


def get_script_path(name):
    """Return the path of the console script `name` in this interpreter's environment."""
    return Path(sys.executable).with_name(name)


def time_process(turn_count, *command):
    """Run `command`, which processes `turn_count` turns, and return its `Timing`.

    A child inherits its parent's peak memory, so this process must use less memory than any child.
    """
    start_time = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(wait_status), command)
    wall_seconds, cpu_seconds = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
    return Timing(turn_count, wall_seconds, cpu_seconds, peak_memory_mib=usage.ru_maxrss / 1024)


def run_module(module_name, *arguments):
    """Run this package's `module_name` with `arguments` in a subprocess, and return its JSON output."""
    command = [sys.executable, "-m", f"{__package__}.{module_name}", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _list_process_tree(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def get_cpu_seconds(pid):
    """Return the user and system CPU time of the process `pid` and its descendants."""
    return sum(sum(process.cpu_times()[:2]) for process in _list_process_tree(pid))


def get_peak_memory_mib(pid):
    """Return the sum of the peak resident memory of the process `pid` and its descendants."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in _list_process_tree(pid))
    return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) / 1024


def schedule_arrivals(turns, rate):
    """Yield lists of the (scheduled time, turn) pairs that are due, at `rate` turns per second.

    The schedule does not depend on the caller: a slow caller receives longer lists.
    """
    start_time, start = time.perf_counter(), 0
    while start < len(turns):
        time.sleep(max(0, start_time + start / rate - time.perf_counter()))
        end = min(len(turns), max(start + 1, int((time.perf_counter() - start_time) * rate) + 1))
        yield [(start_time + index / rate, turns[index]) for index in range(start, end)]
        start = end
