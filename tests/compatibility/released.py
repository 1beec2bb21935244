"""Functions that read and compare the fixtures that generate_fixtures.py wrote with the released code."""

import json
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("fixtures")
MODEL_DIRECTORY = FIXTURES / "model"
MONITOR_SETTINGS = {"model": MODEL_DIRECTORY, "rules": FIXTURES / "rules.yaml", "track_slots": True}
NOW = 1_800_000_000.0
"""The Unix time at which the stores were dumped."""
SCORE_TOLERANCE = 0.02
"""The int8 kernels of different processors give slightly different probabilities."""


def read_json(name):
    return json.loads((FIXTURES / name).read_bytes())


def read_lines(name):
    return (FIXTURES / name).read_bytes().splitlines()


def read_json_lines(name):
    return [json.loads(line) for line in read_lines(name)]


def serialize_events(events):
    return [json.loads(event.to_json()) for event in events]


def assert_contains(actual, expected, tolerance=0.0, path="$"):
    """Assert that the JSON value `actual` equals `expected`, except that its objects may have more keys.

    Floats may differ by `tolerance`. `path` locates the values in the failure message.
    """
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path} is {actual!r}; expected an object"
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing; the keys are {list(actual)}"
            assert_contains(actual[key], value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"{path} is {actual!r}; expected an array"
        assert len(actual) == len(expected), f"{path} is {actual!r}; expected {expected!r}"
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, tolerance, f"{path}[{index}]")
    else:
        expected_value = pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected
        assert actual == expected_value, f"{path} is {actual!r}; expected {expected!r}"


def assert_round_trip(parse, bodies):
    """Assert that `parse(body).to_json()` keeps every key and value of each of `bodies`."""
    assert bodies, "there is no record to check"
    for body in bodies:
        assert_contains(json.loads(parse(body).to_json()), json.loads(body))
