"""Shows the progress of reading files on standard error."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_MIN_TOTAL_BYTES = 50_000


@contextmanager
def show_progress_bar(
    paths: Sequence[Path], *, enabled: bool = True
) -> Iterator[Callable[[int], None] | None]:
    """Show a progress bar for reading `paths`, and yield a callback that advances it by a byte count.

    Yield None instead if `enabled` is false, standard error is not a terminal, or the input is small or is
    not made up of regular files.
    """
    total_bytes = sum(path.stat().st_size for path in paths) if all(path.is_file() for path in paths) else 0
    if not (enabled and sys.stderr.isatty() and total_bytes >= _MIN_TOTAL_BYTES):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Rich redirects standard error, so that warnings appear above the bar.
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress_bar:
        task_id = progress_bar.add_task("Scoring", total=total_bytes)
        yield lambda byte_count: progress_bar.advance(task_id, byte_count)
