"""A model directory that the release exported gives the same events, in-process and in Triton.

tests/trainer/test_released_model.py fine-tunes the same directory.
"""

from emowatch import Monitor
from emowatch.model.manifest import Manifest
from emowatch.settings import Settings
from tests.compatibility.released import (
    MODEL_DIRECTORY,
    MONITOR_SETTINGS,
    NOW,
    SCORE_TOLERANCE,
    assert_contains,
    assert_round_trip,
    read_json_lines,
    serialize_events,
)
from tests.support.fakes import FakeClock
from tests.support.servers import TritonServer


def assert_released_events(settings):
    with Monitor(settings, clock=FakeClock(NOW)) as monitor:
        events = monitor.observe(read_json_lines("corpus.jsonl"))
    assert_contains(serialize_events(events), read_json_lines("corpus_events.jsonl"), SCORE_TOLERANCE)


def test_manifest_keeps_every_key_and_value():
    assert_round_trip(Manifest.from_json, [(MODEL_DIRECTORY / "manifest.json").read_bytes()])


def test_model_gives_the_released_events_in_process():
    assert_released_events(Settings(**MONITOR_SETTINGS))


def test_model_gives_the_released_events_in_triton():
    with TritonServer(MODEL_DIRECTORY) as server:
        assert_released_events(Settings(**MONITOR_SETTINGS | {"model": None, "triton": server.address}))
