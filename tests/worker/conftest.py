"""Fixtures for the worker tests."""

import pytest

from tests.support.pipeline import Pipeline


@pytest.fixture
def pipeline(kafka, redis):
    with Pipeline(kafka, redis) as pipeline:
        yield pipeline
