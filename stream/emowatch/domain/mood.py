"""A conversation's mood and its trend."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field

from emowatch.domain.events import Trend

_SMOOTHING_FACTOR = 0.4
_MAX_STEADY_CHANGE = 0.1


@dataclass(frozen=True, slots=True)
class Mood:
    """An exponential moving average of the mood scores of the user's turns, from -1 to 1."""

    level: float = 0.0
    previous_levels: Annotated[tuple[float, float], Field(alias="earlier")] = (0.0, 0.0)
    """The two previous levels, oldest first. The alias is the stored JSON key."""

    def add_score(self, score: float) -> Self:
        """Return the mood after a turn whose mood score, from -1 to 1, is `score`."""
        # Adding 0.0 converts -0.0 to 0.0.
        level = round(self.level + _SMOOTHING_FACTOR * (score - self.level), 4) + 0.0
        return type(self)(level, (self.previous_levels[1], self.level))

    @property
    def trend(self) -> Trend:
        """The direction of `level`, relative to the mean of `previous_levels`."""
        change = self.level - sum(self.previous_levels) / 2
        if abs(change) <= _MAX_STEADY_CHANGE:
            return "steady"
        return "rising" if change > 0 else "falling"
