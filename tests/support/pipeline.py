"""A test pipeline: uniquely named topics on a broker, a Redis server, and real worker processes."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from emowatch.kafka.config import Topics
from emowatch.settings import Settings
from tests.support.servers import wait_until
from tests.support.servers.process import Server

REPOSITORY_ROOT = Path(__file__).parents[2]
PARTITION_COUNT = 4
_CLIENT_DEFAULTS = {"log_level": 0, "reconnect.backoff.max.ms": 300}


class WorkerProcess(Server):
    """A worker subprocess. `start` waits for /readyz, and `launch` does not. `stop` sends SIGKILL."""

    def __init__(self, environment):
        super().__init__()
        self.trigger_path = self.directory / "trigger"
        self.environment = environment | {"TEST_FAULT_FILE": str(self.trigger_path)}

    def build_command(self):
        return [sys.executable, "-m", "tests.support.launcher", "--port", str(self.port)]

    def launch(self):
        self._spawn()
        return self

    def _spawn(self):
        super()._spawn(env=self.environment, cwd=REPOSITORY_ROOT)

    def is_ready(self):
        return self.get_endpoint("/readyz")[0] == 200

    def get_endpoint(self, path):
        """Return the status code and body of GET `path`. The status is None if the connection fails."""
        try:
            with build_opener(ProxyHandler({})).open(f"http://{self.address}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, "{}"

    def get_readiness_failures(self):
        return json.loads(self.get_endpoint("/readyz")[1]).get("waiting", {})

    def get_metric(self, name, **labels):
        """Return the sum of the series of `name` that have `labels`, or None if there are none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get_endpoint("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def terminate(self):
        """Send SIGTERM, and return the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout=30)

    def arm_fault(self):
        """Make the fault in `TEST_FAULT` fire when the worker next reaches its fault point."""
        self.trigger_path.touch()

    def wait_until_fault_fires(self):
        wait_until(lambda: not self.trigger_path.exists(), description="the fault to fire")


class Pipeline(ExitStack):
    """Creates the topics, launches workers, and records their output. `settings` are fields of `Settings`.

    Workers run version `fake_model` of the fake engine, or the real model if it is None.
    """

    def __init__(self, kafka, redis, fake_model="1", inputs=("turns",), **settings):
        super().__init__()
        self.kafka, self.redis, self.fake_model = kafka, redis, fake_model
        prefix = f"test-{uuid.uuid4().hex[:12]}"
        self.inputs = [f"{prefix}.{name}" for name in inputs]
        self.settings = {
            "kafka": kafka.address,
            "redis": redis.url,
            "redis_prefix": prefix,
            "topic_prefix": prefix,
            "topics": ",".join(self.inputs),
            "session_timeout": 6 if kafka.external_address else 2,  # Kafka's minimum is 6 seconds.
            "threads": 1,
        } | settings
        self.topics = Topics.from_settings(Settings(**self.settings))
        self.workers = []
        for topic in self.topics.all:
            kafka.create_topic(topic, PARTITION_COUNT)
        client_config = {"bootstrap.servers": kafka.address} | _CLIENT_DEFAULTS
        self._producer = Producer(
            client_config | {"enable.idempotence": True, "message.max.bytes": 2_000_000}
        )
        self._group_consumer = Consumer(
            client_config | {"group.id": self.topics.group, "enable.auto.commit": False}
        )
        self.callback(self._group_consumer.close)
        self._records = {topic: [] for topic in self.topics.produced}
        self._reader = Consumer(client_config | {"group.id": f"{prefix}.reader", "fetch.wait.max.ms": 50})
        self._reader.assign(
            [
                TopicPartition(topic, partition_id, OFFSET_BEGINNING)
                for topic in self._records
                for partition_id in range(PARTITION_COUNT)
            ]
        )
        self._consumed_offsets = {}
        self._closing = threading.Event()
        # The mock broker retains few records, so the output is consumed continuously.
        reader_thread = threading.Thread(target=self._consume_output, daemon=True)
        reader_thread.start()
        self.callback(reader_thread.join)
        self.callback(self._closing.set)

    def __exit__(self, exception_type, *exception):
        # pytest passes no exception to a fixture, but it displays this output only after a failure.
        for worker_index, worker in enumerate(
            self.workers if exception_type or "PYTEST_CURRENT_TEST" in os.environ else ()
        ):
            print(f"--- worker {worker_index} ---\n{worker.log[-6000:]}")
        return super().__exit__(exception_type, *exception)

    def build_environment(self, **settings):
        """Return the environment for the pipeline's settings, overridden by `settings`. None unsets one."""
        inherited_variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("EMOWATCH_") or name.startswith("EMOWATCH_TEST_")
        }
        merged_settings = (self.settings | settings).items()
        return inherited_variables | {
            f"EMOWATCH_{name.upper()}": str(value) for name, value in merged_settings if value is not None
        }

    def launch_worker(self, fault=None, constants=None, **settings):
        """Spawn a worker with `fault` and `constants` (see `launcher`), without waiting until it is ready."""
        launcher_variables = {
            "TEST_FAKE_MODEL": self.fake_model,
            "TEST_FAULT": fault,
            "TEST_CONSTANTS": json.dumps(constants or {}),
        }
        worker = WorkerProcess(
            self.build_environment(**settings)
            | {name: str(value) for name, value in launcher_variables.items() if value}
        )
        self.callback(worker.close)
        self.workers.append(worker)
        return worker.launch()

    def start_worker(self, **options):
        """Call `launch_worker` with `options`, and wait until the worker is ready."""
        worker = self.launch_worker(**options)
        worker.start()
        return worker

    def run_command(self, *arguments, input=None, **settings):
        """Run `emowatch` with `arguments` and the pipeline's settings, and return the completed process."""
        return subprocess.run(
            [sys.executable, "-c", "from emowatch.cli import main; main()", *map(str, arguments)],
            env=self.build_environment(**settings),
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def send_turns(self, turns, wait=True):
        """Produce `turns` to the first input topic, keyed by conversation id, and flush if `wait` is set."""
        for turn in turns:
            self.send_record(json.dumps(turn).encode(), key=turn["conversation_id"], wait=False)
        if wait:
            self.flush()

    def send_record(self, value, topic=None, wait=True, **options):
        self._producer.produce(topic or self.inputs[0], value, **options)
        if wait:
            self.flush()

    def flush(self):
        assert self._producer.flush(120) == 0

    def get_records(self, topic):
        """Return the (key, value) pairs consumed so far from `topic`, one of `topics.produced`."""
        return list(self._records[topic])

    def get_events(self, event_type=None):
        """Return the deduplicated events and alerts so far, optionally only those of `event_type`.

        Assert that each is keyed by its conversation id, and that duplicates have identical bodies.
        """
        bodies = {}
        for key, value in self.get_records(self.topics.events) + self.get_records(self.topics.alerts):
            event = json.loads(value)
            assert key.decode() == event["conversation_id"]
            assert bodies.setdefault(event["id"], value) == value
        return [event for event in map(json.loads, bodies.values()) if event_type in (None, event["type"])]

    def get_dead_letters(self):
        dead_letters = (json.loads(value) for _, value in self.get_records(self.topics.dead_letters))
        return list({dead_letter["id"]: dead_letter for dead_letter in dead_letters}.values())

    def get_lag(self, topics=None):
        """Return the number of records in `topics` that the workers' group has not committed."""
        end_offsets = self._fetch_end_offsets(topics or self.topics.consumed)
        commits = self._group_consumer.committed(
            [TopicPartition(*partition) for partition in end_offsets], timeout=30
        )
        return sum(end_offsets[commit.topic, commit.partition] - max(commit.offset, 0) for commit in commits)

    def wait_until_drained(self, timeout=90):
        """Wait until the workers have committed all input, and all their output has been read."""
        self.flush()
        wait_until(lambda: not self.get_lag(self.inputs), timeout, "intake to commit")
        wait_until(lambda: not self.get_lag([self.topics.internal]), timeout, "the monitor to commit")
        end_offsets = self._fetch_end_offsets(self.topics.produced).items()
        wait_until(
            lambda: all(
                self._consumed_offsets.get(partition, 0) >= end_offset
                for partition, end_offset in end_offsets
            ),
            timeout,
            "the output",
        )

    def _fetch_end_offsets(self, topics):
        return {
            (topic, partition_id): self._group_consumer.get_watermark_offsets(
                TopicPartition(topic, partition_id), timeout=30
            )[1]
            for topic in topics
            for partition_id in range(PARTITION_COUNT)
        }

    def _consume_output(self):
        while not self._closing.is_set():
            for message in self._reader.consume(1000, 0.05):
                if not message.error():
                    self._records[message.topic()].append((message.key(), message.value()))
                    self._consumed_offsets[message.topic(), message.partition()] = message.offset() + 1
        self._reader.close()
