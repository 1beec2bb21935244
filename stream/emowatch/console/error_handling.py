"""Prints warnings, and converts configuration errors to a message and an exit status."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from emowatch.config.validation_messages import format_validation_message
from emowatch.text import escape_control_characters

if TYPE_CHECKING:
    from emowatch.settings import Settings


def print_warning(message: str) -> None:
    """Write `message` to standard error, with its control characters escaped."""
    typer.echo(escape_control_characters(message), err=True)


def exit_with_error(message: str) -> NoReturn:
    """Write `message` to standard error, and exit with status 2, which indicates a setup error."""
    for line in message.split("\n"):
        print_warning(line)
    raise typer.Exit(2)


def load_settings(**options: Any) -> "Settings":
    """Return the settings from the environment, overridden by each of `options` that is not None.

    Exit with status 2 if they are invalid.
    """
    from pydantic import ValidationError

    from emowatch.settings import Settings

    overrides = {name: value for name, value in options.items() if value is not None}
    if "model" in overrides:
        overrides.setdefault("triton", None)  # An explicit --model takes precedence over EMOWATCH_TRITON.
    try:
        return Settings(**overrides)
    except ValidationError as validation_error:
        exit_with_error(
            "\n".join(
                "".join(f"EMOWATCH_{name}: ".upper() for name in error["loc"][:1])
                + format_validation_message(error)
                for error in validation_error.errors()
            )
        )


def require_shared_store(settings: "Settings") -> None:
    """Exit with status 2 if `settings` has Kafka, but neither Redis nor an explicit data directory."""
    if settings.kafka and not (settings.redis or settings.data_dir):
        exit_with_error(
            "set EMOWATCH_REDIS (or --redis): with Kafka, the workers and the dashboard share the"
            " conversations in Redis, where they survive a restart"
        )


@contextmanager
def exit_on_setup_error() -> Iterator[None]:
    """Exit with status 2 if the block fails on the model, the store, the registry or a YAML file.

    It also exits if a server is unavailable, which suits commands that do not retry.
    """
    from emowatch.config.yaml_file import YamlError
    from emowatch.errors import (
        EngineUnavailableError,
        ModelError,
        RegistryUnavailableError,
        StoreError,
        StoreUnavailableError,
    )

    logging.basicConfig(format="%(message)s")
    try:
        yield
    except (
        EngineUnavailableError,
        ModelError,
        RegistryUnavailableError,
        StoreError,
        StoreUnavailableError,
        YamlError,
    ) as error:
        exit_with_error(str(error))
