"""The outage tests rely on these servers restarting on the same port with their data."""

import socket
import uuid

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition


def assert_connection_refused(server):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.port))


def test_redis_data_persists_after_sigkill(redis):
    redis.create_client().set("key", "value")
    redis.stop()
    assert_connection_refused(redis)
    redis.start()
    assert redis.create_client().get("key") == b"value"


def test_kafka_records_persist_after_a_restart(kafka):
    topic, address = f"restart-{uuid.uuid4()}", kafka.address
    kafka.create_topic(topic, partitions=1)
    producer = Producer({"bootstrap.servers": address})
    producer.produce(topic, b"value")
    assert producer.flush(30) == 0

    kafka.stop()
    assert_connection_refused(kafka)
    kafka.start()

    consumer = Consumer({"bootstrap.servers": address, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, 0)])
    assert consumer.poll(30).value() == b"value"
    consumer.close()
