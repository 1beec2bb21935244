"""Formats pydantic's validation messages for error output."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The CLI imports this module at startup, before it needs pydantic.
    from pydantic_core import ErrorDetails


def format_validation_message(error: "ErrorDetails") -> str:
    """Return the message of `error` without pydantic's prefix, so that it can follow a field name."""
    return error["msg"].removeprefix("Input ").removeprefix("Value error, ")
