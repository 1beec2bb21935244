"""Logging configuration that keeps customer text out of the logs of every library."""

import logging
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

RATE_LIMIT_INTERVAL_SECONDS = 30.0
_RATE_LIMITED_LOGGERS = ("aiokafka", "asyncio", "emowatch.worker.consumer")


def describe_exception(error: BaseException) -> str:
    """Return the type name of `error`, followed by its message if that cannot contain customer text.

    Any exception can quote the data that caused it, so only aiokafka, emowatch and OS errors keep a message.
    """
    package = type(error).__module__.partition(".")[0]
    if package in ("aiokafka", "emowatch") or isinstance(error, OSError):
        return f"{type(error).__name__}: {str(error).removeprefix(type(error).__name__ + ': ')}"
    return type(error).__name__


class RedactingFormatter(logging.Formatter):
    """A formatter that renders exceptions, in arguments and in tracebacks, with `describe_exception`."""

    def format(self, record: logging.LogRecord) -> str:
        """Return a redacted copy of `record`, formatted."""
        record = logging.makeLogRecord(record.__dict__ | {"exc_text": None})
        if isinstance(record.args, tuple):
            record.args = tuple(
                describe_exception(arg) if isinstance(arg, BaseException) else arg for arg in record.args
            )
        if record.name == "asyncio":  # The rest of its message shows tasks' results and exceptions.
            record.msg, record.args = record.getMessage().partition("\n")[0].partition("(")[0], None
        return super().format(record)

    def formatException(self, ei: Any) -> str:
        """Return the redacted tracebacks of the exception in the `sys.exc_info` tuple `ei` and its causes."""
        lines: list[str] = []
        error: BaseException | None = ei[1]
        while error is not None:
            lines += ["Caused by:\n" if lines else "Traceback:\n", *traceback.format_tb(error.__traceback__)]
            lines.append(describe_exception(error) + "\n")
            error = error.__cause__ or (
                error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
            )
        return "".join(lines).rstrip()


class RateLimitFilter(logging.Filter):
    """A filter that limits the rate of warnings and errors from the loggers in `_RATE_LIMITED_LOGGERS`.

    During an outage, aiokafka logs every retry, ten times per second.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._suppressed_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        """Return False if the call site of `record` was logged in the last `RATE_LIMIT_INTERVAL_SECONDS`."""
        if record.levelno < logging.WARNING or not record.name.startswith(_RATE_LIMITED_LOGGERS):
            return True
        call_site, now = (record.pathname, record.lineno), self._clock()
        if now < self._suppressed_until.get(call_site, now):
            return False
        self._suppressed_until[call_site] = now + RATE_LIMIT_INTERVAL_SECONDS
        return True


def configure_logging(log_format: str = "%(asctime)s %(levelname)s %(name)s: %(message)s") -> None:
    """Write redacted, rate-limited logs to stderr in `log_format`."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(RedactingFormatter(log_format))
    handler.addFilter(RateLimitFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("emowatch").setLevel(logging.INFO)
    # The fetcher's only INFO message reports that Kafka deleted records before they were read.
    logging.getLogger("aiokafka.consumer.fetcher").setLevel(logging.INFO)
    logging.getLogger("mode.timers").setLevel(logging.ERROR)  # It warns about every slow commit.
