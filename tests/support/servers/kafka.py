"""A Kafka broker: librdkafka's mock cluster, or the external broker in EMOWATCH_TEST_KAFKA."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import SkipTest

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.support.servers.process import HOST, Server, wait_until


def _has_partition_leaders(admin, topic_name):
    if not (topic := admin.list_topics(timeout=30).topics.get(topic_name)) or not topic.partitions:
        return False
    futures = admin.list_offsets(
        {TopicPartition(topic_name, partition_id): OffsetSpec.latest() for partition_id in topic.partitions}
    )
    return not any(future.exception(timeout=60) for future in futures.values())


class KafkaServer(Server):
    """The mock cluster does not implement CreateTopics: it creates a topic on first use, with 4 partitions.

    It keeps its records in memory, up to 5 MiB or 100,000 per partition, so `stop` closes its port and its
    connections but leaves the process running. A test that stops or pauses an external broker is skipped.
    """

    def __init__(self):
        super().__init__()
        self.external_address = os.environ.get("EMOWATCH_TEST_KAFKA")
        self._is_stopped = False

    @property
    def address(self):
        return self.external_address or super().address

    def build_command(self):
        # -P prevents this directory's redis.py and kafka.py from shadowing the libraries.
        return [sys.executable, "-P", str(Path(__file__).with_name("kafka_cluster.py"))]

    def create_topic(self, name, partitions=4):
        if self.external_address:
            admin = AdminClient({"bootstrap.servers": self.address})
            admin.create_topics([NewTopic(name, partitions)])[name].result(timeout=30)
            # The controller responds before the brokers have the topic's metadata.
            wait_until(lambda: _has_partition_leaders(admin, name), description=f"the leaders of {name}")
        else:
            self._send_command(f"topic {name} {partitions}")

    def advertise_port(self, port):
        """Advertise `port` to clients, as a broker behind a proxy or in a container does."""
        self._skip_if_external()
        self._send_command(f"advertise {HOST} {port}")

    def start(self):
        if self.external_address:
            return
        if not self.is_running:
            self._spawn(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self.port = int(self._read_response().rpartition(":")[2])
        elif self._is_stopped:
            self._send_command("up")
        self._is_stopped = False

    def stop(self):
        self._skip_if_external()
        self.resume()
        self._send_command("down")
        self._is_stopped = True

    def pause(self):
        self._skip_if_external()
        super().pause()

    def close(self):
        if process := self.process:
            process.kill()
            process.communicate()
        shutil.rmtree(self.directory)

    def _skip_if_external(self):
        if self.external_address:
            raise SkipTest("the broker in EMOWATCH_TEST_KAFKA can't be controlled from a test")

    def _send_command(self, command):
        print(command, file=self.process.stdin, flush=True)
        if (error_code := self._read_response()) != "0":
            raise RuntimeError(f"{command!r} failed with librdkafka error {error_code}")

    def _read_response(self):
        if line := self.process.stdout.readline().strip():
            return line
        raise RuntimeError(f"the Kafka cluster exited:\n{self.log}")
