"""Reports the progress of long-running loops on stderr."""

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

_LOG_INTERVAL_SECONDS = 60

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def track_progress(items: Sequence[T], description: str) -> Iterator[T]:
    """Yield `items`, and report progress under `description`: a bar on a terminal, else a line a minute."""
    if console.is_terminal:
        yield from track(items, description, console=console)
        return
    last_report_time = monotonic()
    for completed_count, item in enumerate(items):
        if monotonic() - last_report_time > _LOG_INTERVAL_SECONDS:
            console.print(f"{description}: {completed_count} of {len(items)}")
            last_report_time = monotonic()
        yield item
