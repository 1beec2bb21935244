"""Sends traffic through two workers while injecting random faults into the workers and their servers."""

import random
import time
from collections import Counter
from dataclasses import dataclass
from itertools import cycle

from tests.support.launcher import FAULT_POINTS
from tests.support.servers import TritonServer, wait_until
from tests.support.traffic import collect_result


@dataclass
class ChaosReport:
    """The differences between a run with faults and the expected result."""

    faults: Counter
    turns: int
    lost_turns: int
    duplicated_turns: int
    mismatched_states: int
    events: int
    mismatched_events: int
    """The number of per-conversation event sequences that differ in content or order."""
    republished_events: int
    dead_letters: int

    @property
    def passed(self):
        error_counts = (
            self.lost_turns,
            self.duplicated_turns,
            self.mismatched_states,
            self.mismatched_events,
            self.dead_letters,
        )
        return not any(error_counts)


def restore_server(server):
    # Triton 2.51 can abort if it resumes in the middle of a request, so a paused one is restarted.
    if isinstance(server, TritonServer):
        server.stop()
    server.recover()


def run_with_faults(pipeline, servers, turns, expected, fault_count, seed=0):
    """Send `turns` through `pipeline`, inject `fault_count` faults, and compare the result with `expected`.

    `servers` maps a name to each server that may be stopped or paused. Turns are in flight at every fault.
    """
    rng = random.Random(seed)
    fault_points = cycle(rng.sample(sorted(FAULT_POINTS), len(FAULT_POINTS)))

    def launch_armed_worker():
        return pipeline.launch_worker(fault=f"kill:{next(fault_points)}")

    workers = [launch_armed_worker(), launch_armed_worker()]
    # A kill at a random time rarely falls between a save and its publication, so some use a fault point.
    fault_types = [
        "kill a worker",
        "inject a kill after a step",
        "inject a kill after a step",
        "stall a worker",
        "terminate a worker",
    ]
    fault_types += [f"{action} {server_name}" for server_name in servers for action in ("stop", "pause")]
    rounds = (rng.sample(fault_types, len(fault_types)) for _ in range(0, fault_count, len(fault_types)))
    schedule = [fault_type for shuffled_round in rounds for fault_type in shuffled_round][:fault_count]
    turns_per_fault = -(-len(turns) // fault_count)
    fault_counts = Counter(schedule)

    def are_workers_ready():
        return all(worker.is_ready() for worker in workers)

    def count_published_events():
        return len(pipeline.get_records(pipeline.topics.events))

    for fault_index, fault_type in enumerate(schedule):
        wait_until(are_workers_ready, 120)
        action, _, server_name = fault_type.partition(" ")
        worker_index, previous_count = rng.randrange(len(workers)), count_published_events()
        target = servers.get(server_name, workers[worker_index])
        if action == "inject":
            target.arm_fault()
        pipeline.send_turns(
            turns[fault_index * turns_per_fault : (fault_index + 1) * turns_per_fault], wait=False
        )
        if action == "inject":
            target.process.wait(timeout=120)
        else:
            wait_until(
                lambda previous_count=previous_count: count_published_events() > previous_count,
                120,
                "processing to start",
            )
        if action == "terminate":
            assert target.terminate() == 0
        elif action in ("stall", "pause"):
            target.pause()
        else:
            target.stop()
        if action in ("kill", "inject", "terminate"):
            workers[worker_index] = launch_armed_worker()
        else:
            # Up to twice the session timeout, so that partitions move about half of the time.
            time.sleep(rng.uniform(0.2, 2 * pipeline.settings["session_timeout"]))
            restore_server(target)

    wait_until(are_workers_ready, 120)
    pipeline.wait_until_drained(timeout=300)
    assert all(worker.is_running for worker in workers)
    return _build_report(pipeline, turns, expected, fault_counts)


def _build_report(pipeline, turns, expected, fault_counts):
    actual = collect_result(pipeline, turns)
    sent_counts = Counter((turn["conversation_id"], turn["turn_id"]) for turn in turns)
    stored_counts = Counter(
        (conversation_id, entry["turn_id"])
        for conversation_id, state in actual.states.items()
        for entry in state["transcript"]
    )
    event_count = len(pipeline.get_events())
    topics = pipeline.topics
    published_records = pipeline.get_records(topics.events) + pipeline.get_records(topics.alerts)
    return ChaosReport(
        faults=fault_counts,
        turns=len(turns),
        lost_turns=(sent_counts - stored_counts).total(),
        duplicated_turns=(stored_counts - sent_counts).total(),
        mismatched_states=sum(
            actual.states[conversation_id] != state for conversation_id, state in expected.states.items()
        ),
        events=event_count,
        mismatched_events=sum(
            actual.events.get(key) != expected.events.get(key) for key in actual.events | expected.events
        ),
        republished_events=len(published_records) - event_count,
        dead_letters=len(pipeline.get_dead_letters()),
    )
