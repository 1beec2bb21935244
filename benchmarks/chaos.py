"""Injects random crashes and outages under traffic, and compares the result with a run without faults.

    python -m benchmarks.chaos [--turns 20000] [--faults 44] [--seed 0]

It starts its own broker, Redis and Triton, with the shipped model. It exits with status 1 if any turn, state
or event was lost, duplicated or changed.
"""

import argparse
import sys

from emowatch.model.onnx_engine import OnnxEngine
from tests.support import chaos
from tests.support.pipeline import Pipeline
from tests.support.servers import KafkaServer, RedisServer, TritonServer
from tests.support.traffic import compute_expected_result, generate_conversations

TURNS_PER_CONVERSATION = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=44)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    turns = generate_conversations(
        arguments.turns // TURNS_PER_CONVERSATION, TURNS_PER_CONVERSATION, arguments.seed
    )
    with KafkaServer() as kafka, RedisServer() as redis, TritonServer() as triton:
        expected = compute_expected_result(turns, OnnxEngine(triton.model_directory / "1", 1))
        servers = {"Redis": redis, "Triton": triton} | ({} if kafka.external_address else {"Kafka": kafka})
        with Pipeline(kafka, redis, fake_model=None, triton=triton.address) as pipeline:
            report = chaos.run_with_faults(
                pipeline, servers, turns, expected, arguments.faults, arguments.seed
            )

    print(
        ", ".join(f"{fault_type} ×{count}" for fault_type, count in sorted(report.faults.items())), end="\n\n"
    )
    print("| measure | count |\n|---|---|")
    for name, count in vars(report).items():
        print(f"| {name.replace('_', ' ')} | {count.total() if name == 'faults' else count:,} |")
    sys.exit(not report.passed)


if __name__ == "__main__":
    main()
