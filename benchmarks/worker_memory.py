"""Measures a worker's memory as the number of open conversations grows, with the shipped model in-process.

    python -m benchmarks.worker_memory [--conversations 100000]

It starts its own broker and Redis. Each conversation has one turn, and stays open.
"""

import argparse
import uuid

import psutil

from tests.support.pipeline import Pipeline
from tests.support.servers import KafkaServer, RedisServer
from tests.support.traffic import SAMPLE_TEXTS, make_turn

BATCH_COUNT = 20
REPORTED_BATCHES = (2, 5, 10, 15, 20)
MIB = 1024 * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--conversations", type=int, default=100_000)
    batch_size = parser.parse_args().conversations // BATCH_COUNT
    texts = SAMPLE_TEXTS["user"]

    print("| open conversations | worker, resident MiB | Redis, MiB |\n|---|---|---|")
    with (
        KafkaServer() as kafka,
        RedisServer() as redis,
        Pipeline(kafka, redis, fake_model=None, silence="12h", session_timeout=10) as pipeline,
        redis.create_client() as redis_client,
    ):
        worker = psutil.Process(pipeline.start_worker().process.pid)
        for batch_number in range(1, BATCH_COUNT + 1):
            pipeline.send_turns(
                make_turn(str(uuid.uuid4()), texts[index % len(texts)]) for index in range(batch_size)
            )
            pipeline.wait_until_drained(timeout=600)
            if batch_number in REPORTED_BATCHES:
                open_count = redis_client.zcard(f"{pipeline.settings['redis_prefix']}:open")
                redis_bytes = redis_client.info("memory")["used_memory"]
                worker_bytes = worker.memory_info().rss
                print(f"| {open_count:,} | {worker_bytes / MIB:.0f} | {redis_bytes / MIB:.0f} |", flush=True)


if __name__ == "__main__":
    main()
