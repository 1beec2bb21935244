"""Retries with exponential backoff while a dependency is unavailable."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.errors import KafkaError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from emowatch.errors import (
    EngineUnavailableError,
    KafkaUnavailableError,
    RegistryUnavailableError,
    StoreUnavailableError,
)
from emowatch.worker.health import HealthTracker

T = TypeVar("T")

INITIAL_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 3.0

_DEPENDENCY_BY_ERROR_TYPE: dict[type[Exception], str] = {
    KafkaError: "kafka",
    KafkaUnavailableError: "kafka",
    StoreUnavailableError: "store",
    EngineUnavailableError: "model",
    RegistryUnavailableError: "registry",
}
_OUTAGE_ERRORS = tuple(_DEPENDENCY_BY_ERROR_TYPE)


async def retry_until_available(
    health: HealthTracker, operation_name: str, operation: Callable[[], Awaitable[T]]
) -> T:
    """Return the result of `operation`, retrying without limit while a dependency is unavailable.

    Each outage error is reported to `health` under `operation_name`. Any other exception propagates.
    """

    async def attempt_operation() -> T:
        try:
            return await operation()
        except _OUTAGE_ERRORS as error:
            health.record_failure(operation_name, _get_dependency(error), str(error))
            raise

    retrying = AsyncRetrying(retry=retry_if_exception_type(_OUTAGE_ERRORS), wait=_compute_backoff)
    try:
        return await retrying(attempt_operation)
    finally:
        health.end_wait(operation_name)


def _get_dependency(error: Exception) -> str:
    return next(
        dependency
        for error_type, dependency in _DEPENDENCY_BY_ERROR_TYPE.items()
        if isinstance(error, error_type)
    )


def _compute_backoff(state: RetryCallState) -> float:
    """Return the capped exponential backoff in seconds, with a random reduction of up to 50% as jitter."""
    return wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)(state) * random.uniform(0.5, 1)
