"""Calls the inference engine, and isolates the inputs that fail from the rest of their batch."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from time import perf_counter
from typing import NamedTuple, TypeVar

from emowatch.errors import EngineUnavailableError, ModelChangedError
from emowatch.model.engine import InferenceEngine, InferenceInput, InferenceResult

_Shard = TypeVar("_Shard")

_PROBE_INPUT = InferenceInput("hello", "user", (), b"")


class InferenceTiming(NamedTuple):
    """The size and duration of one successful engine call."""

    input_count: int
    seconds: float


class InferenceExecutor:
    """Makes one batch's calls to an engine, and records their `timings`."""

    def __init__(self, engine: InferenceEngine) -> None:
        self._engine = engine
        self.timings: list[InferenceTiming] = []
        self._is_cancelled = False

    def run_concurrently(self, function: Callable[[_Shard], None], shards: Sequence[_Shard]) -> None:
        """Call `function` on each of `shards`, each in its own thread.

        If a call raises, the others stop at their next `score_inputs`, and the exception is re-raised.
        """
        with ThreadPoolExecutor(len(shards), "emowatch-inference") as pool:
            futures = [pool.submit(function, shard) for shard in shards]
            try:
                wait(futures, return_when=FIRST_EXCEPTION)
            finally:
                self._is_cancelled = True
        self._is_cancelled = False
        errors = [
            error
            for future in futures
            if (error := future.exception()) and not isinstance(error, CancelledError)
        ]
        if errors:  # A model change can cause any exception in the other threads, so it takes precedence.
            raise next((error for error in errors if isinstance(error, ModelChangedError)), errors[0])

    def score_inputs(self, inputs: Sequence[InferenceInput]) -> list[InferenceResult | Exception]:
        """Return, for each of `inputs`, its result or the exception that it alone causes.

        A failed call is bisected until the failing inputs are isolated.

        Raises:
            EngineUnavailableError: The engine is unreachable or fails on every input.
            ModelChangedError: The engine serves another model version.
        """
        if self._is_cancelled:
            raise CancelledError
        if not inputs:
            return []
        results = self._call_engine(inputs)
        if not isinstance(results, Exception):
            return [*results]
        if len(inputs) > 1:
            midpoint = len(inputs) // 2
            return self.score_inputs(inputs[:midpoint]) + self.score_inputs(inputs[midpoint:])
        # If the probe input also fails, report an outage, so that the turn is retried, not dead-lettered.
        if isinstance(probe_error := self._call_engine([_PROBE_INPUT]), Exception):
            raise EngineUnavailableError(f"the model fails on every turn: {probe_error}") from probe_error
        results = self._call_engine(inputs)
        return [results] if isinstance(results, Exception) else [*results]

    def _call_engine(self, inputs: Sequence[InferenceInput]) -> list[InferenceResult] | Exception:
        start_time = perf_counter()
        try:
            results = self._engine.step(inputs)
        except (EngineUnavailableError, ModelChangedError):
            raise
        except Exception as error:
            return error
        self.timings.append(InferenceTiming(len(inputs), perf_counter() - start_time))
        if not math.isfinite(sum(sum(map(sum, result.heads.values())) for result in results)):
            return FloatingPointError("the model returned a probability that is NaN or infinite")
        return results
