"""The `emowatch` command. Each subcommand imports its dependencies lazily, which keeps startup fast."""

import gc
from typing import Annotated

import typer

from emowatch.cli.analyze import analyze_files
from emowatch.cli.backtest import run_backtest
from emowatch.cli.demo import run_demo
from emowatch.cli.doctor import run_doctor
from emowatch.cli.replay import replay_records
from emowatch.cli.schema import print_schema
from emowatch.cli.serve import serve_dashboard
from emowatch.cli.worker import run_worker

app = typer.Typer(
    help="A real-time emotion monitor for customer conversations.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks can include local variables, which contain customer text.
    pretty_exceptions_enable=False,
)

app.command("demo")(run_demo)
app.command("analyze")(analyze_files)
app.command("serve")(serve_dashboard)
app.command("worker")(run_worker)
app.command("replay")(replay_records)
app.command("backtest")(run_backtest)
app.command("doctor")(run_doctor)
app.command("schema")(print_schema)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(version("emowatch"))
        raise typer.Exit


@app.callback()
def _configure_process(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    # A batch allocates many objects without reference cycles. At the default threshold, garbage collection
    # takes a sixth of the interpreter's time.
    gc.set_threshold(50_000)


def main() -> None:
    """Run the `emowatch` command with the arguments of the process."""
    app()
