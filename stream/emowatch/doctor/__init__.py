"""The checks of `emowatch doctor`. Each is read-only, and times out if a server does not respond."""

from typing import Literal, NamedTuple

TIMEOUT_SECONDS = 5.0


class CheckResult(NamedTuple):
    """One entry of the report: a `message`, and the `remedy` if there is one."""

    level: Literal["ok", "note", "warning", "problem"]
    """`problem` means that a worker would fail to run, or would lose data."""
    message: str
    remedy: str = ""
