"""The backoff and the health reporting of `retry_until_available`."""

import asyncio

import pytest

from emowatch.errors import StoreError, StoreUnavailableError
from emowatch.observability.metrics import Metrics
from emowatch.worker.health import HealthTracker
from emowatch.worker.retry import retry_until_available


@pytest.fixture
def metrics():
    return Metrics()


@pytest.fixture
def health(metrics):
    health = HealthTracker(metrics)
    health.is_group_member = True
    return health


def test_outage_is_retried_with_capped_exponential_backoff_and_reported(health, metrics, monkeypatch):
    max_delays = [0.1, 0.2, 0.4, 0.8, 1.6, 3.0, 3.0]
    delays = []

    async def record_delay(seconds):
        assert health.get_readiness_failures() == {"store": "connection refused"}
        delays.append(seconds)

    async def query_store():
        if len(delays) < len(max_delays):
            raise StoreUnavailableError("connection refused")
        return "result"

    monkeypatch.setattr(asyncio, "sleep", record_delay)
    # A lambda returns an awaitable but is not a coroutine function, and tenacity distinguishes the two.
    assert asyncio.run(retry_until_available(health, "query", lambda: query_store())) == "result"
    assert all(limit / 2 <= delay <= limit for delay, limit in zip(delays, max_delays, strict=True))
    error_count = metrics.registry.get_sample_value(
        "emowatch_dependency_errors_total", {"dependency": "store"}
    )
    assert error_count == len(max_delays)
    assert health.get_readiness_failures() == {}


@pytest.mark.parametrize("error_type", [StoreError, asyncio.CancelledError])
def test_other_exceptions_propagate_and_end_the_wait(health, error_type):
    errors = [StoreUnavailableError("connection refused"), error_type()]

    async def query_store():
        raise errors.pop(0)

    with pytest.raises(error_type):
        asyncio.run(retry_until_available(health, "query", query_store))
    assert health.get_readiness_failures() == {}
