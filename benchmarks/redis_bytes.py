"""Measures Redis memory per conversation, by turn count, while it is open and after it has ended.

    python -m benchmarks.redis_bytes

It needs redis-server, and starts its own instance. The turns are the sample conversation's, with UUIDs as
ids, one tag and two slots. It compares Redis's `used_memory` before and after, so indexes and overhead count.
"""

import argparse
from uuid import uuid4

from benchmarks.sample_conversation import SAMPLE_TURNS
from emowatch import Monitor, Turn
from emowatch.settings import Settings
from tests.support.servers import RedisServer

TURN_COUNTS = (2, 10, 20, 50)


def get_used_memory(redis: RedisServer) -> int:
    with redis.create_client() as client:
        memory = client.info("memory")
    return int(memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"])


def measure_bytes_per_conversation(turn_count: int, conversation_count: int) -> tuple[float, float]:
    with RedisServer() as redis, Monitor(Settings(redis=redis.url)) as monitor:
        # Redis allocates memory for each script and command when it is first used.
        monitor.observe(SAMPLE_TURNS)
        monitor.end_silent(0)
        baseline_bytes = get_used_memory(redis)
        conversation_ids = [str(uuid4()) for _ in range(conversation_count)]
        for turn_index in range(turn_count):
            fields = SAMPLE_TURNS[turn_index % len(SAMPLE_TURNS)] | {"timestamp": None}
            monitor.observe(
                Turn(**fields | {"conversation_id": conversation_id, "turn_id": str(uuid4())})
                for conversation_id in conversation_ids
            )
        open_bytes = get_used_memory(redis) - baseline_bytes
        monitor.end_silent(0)
        return open_bytes / conversation_count, (get_used_memory(redis) - baseline_bytes) / conversation_count


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--conversations", type=int, default=200)
    conversation_count = parser.parse_args().conversations
    mean_length = sum(len(turn["text"]) for turn in SAMPLE_TURNS) / len(SAMPLE_TURNS)
    print(f"Turns have {mean_length:.0f} characters on average.\n")
    print("| turns | bytes, open | bytes, ended | GiB for a million open |\n|---|---|---|---|")
    for turn_count in TURN_COUNTS:
        open_bytes, ended_bytes = measure_bytes_per_conversation(turn_count, conversation_count)
        print(f"| {turn_count} | {open_bytes:,.0f} | {ended_bytes:,.0f} | {open_bytes * 10**6 / 2**30:.1f} |")


if __name__ == "__main__":
    main()
