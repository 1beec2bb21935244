"""Errors that the trainer's user can correct."""

from pydantic import ValidationError


class TrainerError(Exception):
    """An error that the command line prints as a message, without a traceback."""


def format_validation_error(error: ValidationError) -> str:
    """Return the field path and message of each problem in `error` on one line, without the input values."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
        for problem in error.errors()
    )
