"""Runs the real `emowatch worker` command, with faults injected by patching.

    python -m tests.support.launcher [worker options]

| variable | effect |
|---|---|
| `TEST_FAKE_MODEL=VERSION` | Replaces the model with that version of `LongRunningFakeEngine`. |
| `TEST_FAULT=ACTION:POINT` | Runs one of `FAULT_ACTIONS` once, after that step of `FAULT_POINTS`. |
| `TEST_FAULT_FILE` | The fault is armed while this file exists, and deletes the file when it fires. |
| `TEST_CONSTANTS` | Overrides constants in `emowatch`, as JSON: `{"worker.app.DRAIN_TIMEOUT_SECONDS": 3}`. |

Every override raises `AttributeError` if its target does not exist, so a rename cannot silently disable one.
"""

import asyncio
import dataclasses
import json
import os
import signal
import sys
import threading
from pathlib import Path
from unittest.mock import patch

from aiokafka.consumer.group_coordinator import CoordinatorGroupRebalance

from emowatch.cli import app
from emowatch.monitor import core
from emowatch.monitor.batch import BatchProcessor
from emowatch.stores.redis import RedisStore
from emowatch.worker import agents
from emowatch.worker.offsets import OffsetTracker
from tests.support.fakes import MANIFEST, FakeEngine

CUSTOMER_TEXT = "my mother's maiden name is Zwartendijk"

FAULT_POINTS = {
    "load": (core, "drop_erased_records"),
    "deduplicate": (BatchProcessor, "__init__"),
    "infer": (BatchProcessor, "run_inference"),
    "save": (RedisStore, "save_conversations"),
    "publish": (RedisStore, "mark_published"),
    "acknowledge": (OffsetTracker, "acknowledge"),
    "ingest": (agents, "ingest_records"),
    "forward": (agents.IntakeAgent, "_publish_dead_letters"),
}
# These steps have no method of their own, so their faults fire before the call that follows them.
_POINTS_BEFORE_CALL = ("publish", "forward")


def _raise_with_customer_text():
    raise KeyError(CUSTOMER_TEXT)


FAULT_ACTIONS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "stall": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "hang": lambda: threading.Event().wait(),
    "raise": _raise_with_customer_text,
}


def override_name(name, value):
    """Set `emowatch.<name>` to `value`. Raise `AttributeError` if the name does not exist."""
    patch(f"emowatch.{name}", value).start()


def inject_fault(action, fault_point, trigger_path):
    """Run `action` at `fault_point` whenever `trigger_path` exists, and delete that file."""
    target, attribute = FAULT_POINTS[fault_point]
    original = getattr(target, attribute)

    def fire_if_armed(arguments):
        if fault_point == "acknowledge" and not arguments[1][0].topic.endswith(".internal"):
            return
        if trigger_path.exists():
            trigger_path.unlink()
            FAULT_ACTIONS[action]()

    def call_with_fault(*arguments, **keywords):
        if fault_point in _POINTS_BEFORE_CALL:
            fire_if_armed(arguments)
            return original(*arguments, **keywords)
        result = original(*arguments, **keywords)
        fire_if_armed(arguments)
        return result

    setattr(target, attribute, call_with_fault)


class LongRunningFakeEngine(FakeEngine):
    """A `FakeEngine` that does not accumulate its call history. Version `fixed` accepts "poison"."""

    def step(self, inputs):
        self.calls.clear()
        if self.manifest.version == "fixed":
            inputs = [
                inference_input._replace(text=inference_input.text.replace("poison", ""))
                for inference_input in inputs
            ]
        return super().step(inputs)


def apply_mock_broker_workarounds():
    # The mock broker fails a follower's SyncGroup request if it arrives after the leader's.
    on_join_leader = CoordinatorGroupRebalance._on_join_leader

    async def delay_leader_sync(*arguments):
        await asyncio.sleep(0.3)
        return await on_join_leader(*arguments)

    CoordinatorGroupRebalance._on_join_leader = delay_leader_sync
    # It also blocks an empty fetch for the full wait, whereas Kafka responds as soon as a record arrives.
    override_name("worker.consumer.FETCH_MAX_WAIT_MS", 20)


def main():
    if not os.environ.get("EMOWATCH_TEST_KAFKA"):
        apply_mock_broker_workarounds()
    if version := os.environ.get("TEST_FAKE_MODEL"):
        manifest = dataclasses.replace(MANIFEST, version=version)
        override_name("monitor.core.open_engine", lambda _: LongRunningFakeEngine(manifest))
    if fault := os.environ.get("TEST_FAULT"):
        inject_fault(*fault.split(":"), Path(os.environ["TEST_FAULT_FILE"]))
    else:
        # Frequent commits make tests faster. With a fault, the default keeps the redelivery window realistic.
        override_name("worker.app.COMMIT_INTERVAL_SECONDS", 0.15)
    override_name("worker.dependency_checks.CHECK_INTERVAL_SECONDS", 0.5)
    override_name("worker.retry.MAX_BACKOFF_SECONDS", 0.5)
    for name, value in json.loads(os.environ.get("TEST_CONSTANTS", "{}")).items():
        override_name(name, value)
    app(["worker", *sys.argv[1:]])


if __name__ == "__main__":
    main()
