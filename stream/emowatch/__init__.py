"""A real-time emotion monitor for customer conversations."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from emowatch.domain.events import AlertEvent, EmotionEvent, Event, SatisfactionEvent, SummaryEvent
    from emowatch.domain.turns import Turn
    from emowatch.monitor.core import Monitor

__all__ = ["AlertEvent", "EmotionEvent", "Event", "Monitor", "SatisfactionEvent", "SummaryEvent", "Turn"]


def __getattr__(name: str) -> object:
    # Import lazily, because Triton imports `emowatch.model` without the other packages' dependencies.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name = {"Monitor": "monitor.core", "Turn": "domain.turns"}.get(name, "domain.events")
    return getattr(import_module(f"{__name__}.{module_name}"), name)
