"""Fixtures for the real servers.

`redis`, `kafka` and `triton` may be paused or stopped: the next test gets a running server.
"""

import os

import pytest

from tests.support.servers import (
    Certificates,
    KafkaServer,
    RedisServer,
    ServerMissingError,
    TritonServer,
    WebhookReceiver,
)

pytest_plugins = ["tests.support.monitor_fixtures"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_server_missing())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_server_missing())


def _skip_if_server_missing():
    try:
        return (yield)
    except ServerMissingError as error:
        if os.environ.get("EMOWATCH_TEST_REQUIRE_SERVERS"):
            raise
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def _clear_settings_environment(monkeypatch):
    for name in os.environ:
        if name.startswith("EMOWATCH_") and not name.startswith("EMOWATCH_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis():
    """Yield an empty Redis server that only this test uses."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def kafka():
    """Yield a broker. It is shared if EMOWATCH_TEST_KAFKA is set, so use unique topic and group names."""
    with KafkaServer() as server:
        yield server


@pytest.fixture(scope="session")
def shared_triton():
    with TritonServer() as server:
        yield server


@pytest.fixture
def triton(shared_triton):
    """Return Triton with the shipped model. Tests share it, so do not add model versions to it."""
    shared_triton.recover()
    return shared_triton


@pytest.fixture
def receiver():
    with WebhookReceiver() as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))
