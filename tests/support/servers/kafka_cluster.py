"""Runs librdkafka's mock cluster: prints its address, then executes one command per line of standard input.

The Python binding can start this cluster but not control it, so the C library is called directly.
"""

import ctypes
import sys
from importlib.metadata import files

BROKER_ID = 1
RD_KAFKA_PRODUCER = 0


def main():
    library_file = next(file for file in files("confluent-kafka") if file.name.startswith("librdkafka"))
    librdkafka = ctypes.CDLL(str(library_file.locate()))
    librdkafka.rd_kafka_new.restype = librdkafka.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    librdkafka.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

    error_buffer = ctypes.create_string_buffer(512)
    handle = ctypes.c_void_p(
        librdkafka.rd_kafka_new(RD_KAFKA_PRODUCER, None, error_buffer, len(error_buffer))
    )
    cluster = ctypes.c_void_p(librdkafka.rd_kafka_mock_cluster_new(handle, 1))
    librdkafka.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 500)  # 3 s by default
    print(librdkafka.rd_kafka_mock_cluster_bootstraps(cluster).decode(), flush=True)

    for line in sys.stdin:
        match line.split():
            case ["down"]:
                error_code = librdkafka.rd_kafka_mock_broker_set_down(cluster, BROKER_ID)
            case ["up"]:
                error_code = librdkafka.rd_kafka_mock_broker_set_up(cluster, BROKER_ID)
            case ["topic", name, partition_count]:
                error_code = librdkafka.rd_kafka_mock_topic_create(
                    cluster, name.encode(), int(partition_count), 1
                )
            case ["advertise", host, port]:
                librdkafka.rd_kafka_mock_broker_set_host_port(cluster, BROKER_ID, host.encode(), int(port))
                error_code = 0
        print(error_code, flush=True)


if __name__ == "__main__":
    main()
