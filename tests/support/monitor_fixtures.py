"""Fixtures for the stores, and for a monitor with the fake engine."""

import pytest

from emowatch import Monitor
from emowatch.settings import Settings
from emowatch.stores.redis_dashboard import RedisDashboardStore
from emowatch.stores.sqlite_dashboard import SqliteDashboardStore
from tests.support.fakes import FakeClock, FakeEngine


@pytest.fixture(params=["sqlite", "redis"])
def open_store(request, tmp_path):
    """Return a function that opens another client of one initially empty store."""
    if request.param == "redis":
        server = request.getfixturevalue("shared_redis")
        server.create_client().flushall()
    open_clients = []

    def open_client():
        open_clients.append(
            RedisDashboardStore(server.url)
            if request.param == "redis"
            else SqliteDashboardStore(tmp_path / "store")
        )
        return open_clients[-1]

    yield open_client
    for store in open_clients:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def engine():
    return FakeEngine()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def monitor(engine, clock):
    with Monitor(engine=engine, clock=clock) as monitor:
        yield monitor


@pytest.fixture
def create_monitor(tmp_path, engine, clock):
    """Return a function that creates a monitor with the rules in `rules_yaml` and no built-in rules."""

    def create_monitor_with_rules(rules_yaml):
        path = tmp_path / "rules.yaml"
        path.write_text(f"builtin: false\nrules:\n{rules_yaml}\n")
        return Monitor(Settings(rules=path), engine=engine, clock=clock)

    return create_monitor_with_rules
