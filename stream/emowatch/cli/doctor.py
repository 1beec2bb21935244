"""The `emowatch doctor` command, which checks the configuration and its dependencies."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from emowatch.console.error_handling import load_settings
from emowatch.text import escape_control_characters

_LEVEL_COLOURS = {"ok": "green", "note": None, "warning": "yellow", "problem": "red"}
_MARGIN_WIDTH = 11


def run_doctor(
    kafka: Annotated[str | None, typer.Option(help="Bootstrap servers.")] = None,
    redis: Annotated[str | None, typer.Option(help="A Redis URL.")] = None,
    triton: Annotated[str | None, typer.Option(help="host:port of Triton's gRPC service.")] = None,
    model: Annotated[Path | None, typer.Option(help="A model directory.")] = None,
    rules: Annotated[Path | None, typer.Option(help="A YAML file of alert rules.")] = None,
    webhooks: Annotated[Path | None, typer.Option(help="A YAML file of webhook receivers.")] = None,
) -> None:
    """Check the broker, topics, store, Triton and model, and suggest fixes. Exit with 1 on a problem."""
    from emowatch.doctor.run_checks import run_all_checks

    settings = load_settings(
        kafka=kafka, redis=redis, triton=triton, model=model, rules=rules, webhooks=webhooks
    )
    # The Kafka client reports the causes of its errors only in its log.
    logging.basicConfig(format=" " * _MARGIN_WIDTH + "%(message)s")
    colour_mode = False if os.environ.get("NO_COLOR") else None
    problem_count = 0
    for heading, results in run_all_checks(settings):
        typer.secho(heading, bold=True, color=colour_mode)
        for level, message, fix in results:
            problem_count += level == "problem"
            label = typer.style(
                f"  {'' if level == 'note' else level}".ljust(_MARGIN_WIDTH), fg=_LEVEL_COLOURS[level]
            )
            lines = map(escape_control_characters, [*message.splitlines(), *fix.splitlines()])
            typer.echo(label + f"\n{' ' * _MARGIN_WIDTH}".join(lines), color=colour_mode)
    typer.echo(f"\n{problem_count} problem(s) to fix." if problem_count else "\nNo problems.")
    raise typer.Exit(1 if problem_count else 0)
