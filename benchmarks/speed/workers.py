"""Times the worker, and a Faust agent that only forwards records, from input topic to output topic."""

import json
import sys
import time
from contextlib import ExitStack, closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.speed import workloads
from benchmarks.speed.timing import Timing, get_cpu_seconds, get_peak_memory_mib, schedule_arrivals
from emowatch.worker import app, dependency_checks
from tests.support.pipeline import PARTITION_COUNT, Pipeline
from tests.support.servers import KafkaServer, RedisServer, TritonServer, wait_until
from tests.support.servers.process import Server

# The test launcher shortens these intervals, so the benchmark restores them.
PRODUCTION_CONSTANTS = {
    "worker.app.COMMIT_INTERVAL_SECONDS": app.COMMIT_INTERVAL_SECONDS,
    "worker.dependency_checks.CHECK_INTERVAL_SECONDS": dependency_checks.CHECK_INTERVAL_SECONDS,
}
# The mock broker blocks an empty fetch for the full wait, whereas Kafka responds as soon as a record arrives.
FETCH_WAIT_MS = 5
# It also returns only one produced batch per partition and fetch, whereas Kafka returns all available ones.
# The producer therefore batches for this long, or turns would queue in the broker. The latency includes it.
LINGER_MS = 15
WARM_UP_TURN_COUNT = 50


class TimedPipeline(Pipeline):
    """A pipeline that records the time at which each turn's event is consumed from the events topic."""

    def __init__(self, kafka, redis, **settings):
        self._event_times = {}
        super().__init__(kafka, redis, fake_model=None, threads=None, session_timeout=30, **settings)
        if not kafka.external_address:
            self._producer = Producer(
                {"bootstrap.servers": kafka.address, "enable.idempotence": True, "linger.ms": LINGER_MS}
            )

    def _consume_output(self):
        self._reader.close()
        config = {
            "bootstrap.servers": self.kafka.address,
            "group.id": "timing",
            "fetch.wait.max.ms": FETCH_WAIT_MS,
            "log_level": 0,
        }
        with closing(Consumer(config)) as consumer:
            consumer.assign(
                [
                    TopicPartition(self.topics.events, partition_id, OFFSET_BEGINNING)
                    for partition_id in range(PARTITION_COUNT)
                ]
            )
            while not self._closing.is_set():
                if (message := consumer.poll(0.1)) and not message.error():
                    self._event_times.setdefault(
                        _get_turn_key(json.loads(message.value())), time.perf_counter()
                    )

    def wait_for_events(self, turns):
        """Wait until each of `turns` has an event, and return the times at which those were consumed."""
        pending_keys = [_get_turn_key(turn) for turn in turns]

        def has_all_events():
            while pending_keys and pending_keys[-1] in self._event_times:
                pending_keys.pop()
            return not pending_keys

        wait_until(has_all_events, timeout=300, description=f"the events of {len(turns)} turns")
        return [self._event_times[_get_turn_key(turn)] for turn in turns]

    def measure_throughput(self, dialogues, turn_count, pids):
        """Send `turn_count` turns at once, and return a `Timing` for each process in `pids`."""
        self.send_turns(warm_up_turns := workloads.interleave_turns(dialogues, WARM_UP_TURN_COUNT, "warm-up"))
        self.wait_for_events(warm_up_turns)
        turns = workloads.interleave_turns(dialogues, turn_count, "throughput")
        start_time, start_cpu_times = time.perf_counter(), {pid: get_cpu_seconds(pid) for pid in pids}
        self.send_turns(turns)
        wall_seconds = max(self.wait_for_events(turns)) - start_time
        return [Timing(turn_count, wall_seconds, get_cpu_seconds(pid) - start_cpu_times[pid]) for pid in pids]

    def measure_latencies(self, turns, rate):
        """Send `turns` at `rate` per second. Return the seconds from each scheduled time to the event."""
        scheduled_times = []
        for arrivals in schedule_arrivals(turns, rate):
            self.send_turns((turn for _, turn in arrivals), wait=False)
            scheduled_times += [scheduled_time for scheduled_time, _ in arrivals]
        event_times = self.wait_for_events(turns)
        self.flush()
        return [
            event_time - scheduled_time
            for scheduled_time, event_time in zip(scheduled_times, event_times, strict=True)
        ]


def _get_turn_key(turn):
    return turn["conversation_id"], turn.get("turn_id")


def measure_worker(dialogues, turn_count, duration_seconds, *, use_triton):
    """Return a list of the worker's `Timing` and, if `use_triton` is set, Triton's."""
    model_directory = workloads.get_model_directory()
    with ExitStack() as stack:
        kafka, redis = stack.enter_context(KafkaServer()), stack.enter_context(RedisServer())
        start_time = time.perf_counter()
        triton = stack.enter_context(TritonServer(model_directory)) if use_triton else None
        startup_times = [time.perf_counter() - start_time] if triton else []
        settings = {"triton": triton.address} if triton else {"model": model_directory}
        pipeline = stack.enter_context(TimedPipeline(kafka, redis, **settings))
        start_time = time.perf_counter()
        constants = PRODUCTION_CONSTANTS | (
            {} if kafka.external_address else {"worker.consumer.FETCH_MAX_WAIT_MS": FETCH_WAIT_MS}
        )
        servers = [pipeline.start_worker(constants=constants), *filter(None, [triton])]
        startup_times.insert(0, time.perf_counter() - start_time)

        pids = [server.process.pid for server in servers]
        timings = pipeline.measure_throughput(dialogues, turn_count, pids)
        rate = timings[0].rate / 2
        turns = workloads.interleave_turns(dialogues, int(rate * duration_seconds), "latency")
        timings[0].record_latencies(rate, pipeline.measure_latencies(turns, rate))
        for timing, pid, startup_seconds in zip(timings, pids, startup_times, strict=True):
            timing.startup_seconds, timing.peak_memory_mib = startup_seconds, get_peak_memory_mib(pid)
        return timings


class ForwarderProcess(Server):
    def __init__(self, pipeline):
        super().__init__()
        self._arguments = [pipeline.kafka.address, pipeline.inputs[0], pipeline.topics.events, self.directory]

    def build_command(self):
        return [sys.executable, "-m", f"{__package__}.forwarder", *self._arguments]

    def is_ready(self):
        return True  # It has no readiness endpoint. The warm-up turns wait for it instead.


def measure_forwarder(dialogues, turn_count):
    """Return the `Timing` of the minimal Faust agent on `turn_count` turns."""
    with (
        KafkaServer() as kafka,
        RedisServer() as redis,
        TimedPipeline(kafka, redis) as pipeline,
        ForwarderProcess(pipeline) as forwarder,
    ):
        [timing] = pipeline.measure_throughput(dialogues, turn_count, [forwarder.process.pid])
        timing.peak_memory_mib = get_peak_memory_mib(forwarder.process.pid)
        return timing
