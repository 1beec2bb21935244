"""Fixtures for the ingest tests."""

import os

import pytest

from emowatch.ingest.sources import SourceRegistry
from emowatch.settings import Settings
from tests.support.feed import RecordFeeder


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in os.environ:
        if name.startswith("EMOWATCH_") and not name.startswith("EMOWATCH_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture
def make_feeder():
    """Return a factory that takes a format and source options, and creates a `RecordFeeder`."""
    feeders = []

    def create_feeder(format, settings=None, **options):
        feeders.append(RecordFeeder(SourceRegistry(settings or Settings()).build_decoder(format, **options)))
        return feeders[-1]

    yield create_feeder
    for feeder in feeders:
        feeder.monitor.close()
