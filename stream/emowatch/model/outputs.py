"""The model's outputs for a batch of turns, as arrays. Triton imports this module, so it needs numpy only."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from numpy.typing import NDArray

from emowatch.model.engine import InferenceResult
from emowatch.model.manifest import Manifest


class BatchOutputs(NamedTuple):
    """The outputs for a batch. Each array has a row for each turn."""

    probabilities: NDArray[Any]
    """The manifest's heads, concatenated in order."""
    memories: NDArray[Any]
    """A vector of `bytes` objects."""

    def to_results(self, manifest: Manifest) -> list[InferenceResult]:
        """Return a result for each row, with its probabilities split into the heads of `manifest`."""
        columns = get_head_columns(manifest).items()
        return [
            InferenceResult({head: row[span] for head, span in columns}, memory)
            for row, memory in zip(self.probabilities.tolist(), self.memories, strict=True)
        ]


def get_head_columns(manifest: Manifest) -> dict[str, slice]:
    """Return the columns of `BatchOutputs.probabilities` that each head of `manifest` occupies."""
    bounds = pairwise(accumulate(map(len, manifest.heads.values()), initial=0))
    return {head: slice(*span) for head, span in zip(manifest.heads, bounds, strict=True)}
