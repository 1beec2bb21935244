"""The `emowatch analyze` command, which scores files and prints the results."""

import os
import shutil
import sys
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emowatch.console import options
from emowatch.console.error_handling import exit_on_setup_error, load_settings
from emowatch.console.progress import show_progress_bar
from emowatch.text import escape_control_characters

if TYPE_CHECKING:
    from emowatch.monitor.results import BatchResult

Model = Annotated[Path | None, typer.Option(help="A model directory to use instead of the shipped model.")]


def analyze_files(
    files: options.Files,
    as_json: Annotated[
        bool, typer.Option("--json", help="Write events as JSON Lines. The default in a pipe.")
    ] = False,
    as_transcript: Annotated[
        bool, typer.Option("--transcript", help="Write a transcript. The default on a terminal.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Write a CSV row for each turn.")] = False,
    show_summary: Annotated[
        bool | None,
        typer.Option(
            "--summary/--no-summary",
            help="Append totals and the lowest-mood conversations. The default on a terminal.",
        ),
    ] = None,
    end_conversations: Annotated[
        bool, typer.Option("--end", help="At the end of the input, end every conversation.")
    ] = False,
    rules: Annotated[Path | None, typer.Option(help="A YAML file of alert rules.")] = None,
    model: Model = None,
    redact: Annotated[
        bool | None, typer.Option(help="Redact contact and payment details. Enabled by default.")
    ] = None,
    track_slots: Annotated[
        bool | None, typer.Option(help="Add the slots that the model predicts are filled.")
    ] = None,
    source_name: options.Format = "native",
    sources: options.SourcesFile = None,
    field_mappings: options.Map = None,
    filter_expression: options.Filter = None,
    tag_mappings: options.Tag = None,
    speaker_aliases: options.Speaker = None,
    encoding: options.Encoding = None,
    date_order: options.Dates = None,
) -> None:
    """Score conversations from files or a pipe, without storing them."""
    from emowatch.cli.summary import AnalysisSummary

    if as_json + as_transcript + as_csv > 1:
        raise typer.BadParameter("pass only one of --json, --transcript and --csv")
    settings = load_settings(
        rules=rules, model=model, redact=redact, track_slots=track_slots, sources=sources
    )
    as_transcript = as_transcript or (sys.stdout.isatty() and not (as_json or as_csv))
    summary = (
        AnalysisSummary()
        if show_summary or (show_summary is None and (as_transcript or sys.stderr.isatty()))
        else None
    )
    with exit_on_setup_error():
        scorer = options.build_file_scorer(
            settings,
            source_name,
            field_mappings=field_mappings,
            filter_expression=filter_expression,
            tag_mappings=tag_mappings,
            speaker_aliases=speaker_aliases,
            encoding=encoding,
            date_order=date_order,
        )
        write_batch = (
            _create_transcript_writer()
            if as_transcript
            else _create_csv_writer()
            if as_csv
            else _write_events
        )
        # Output to a terminal already shows progress, and a progress bar would overwrite it.
        with scorer.monitor, show_progress_bar(files, enabled=not sys.stdout.isatty()) as on_progress:
            for result in chain(
                scorer.score_files(files, on_progress),
                scorer.end_all_conversations() if end_conversations else (),
            ):
                write_batch(result)
                if summary:
                    summary.add_batch(result)
    if summary:
        lines = summary.format_lines(shutil.get_terminal_size().columns)
        typer.echo("\n".join(["", *lines]), err=not as_transcript, color=_get_colour_mode())
    raise typer.Exit(1 if scorer.error_count else 0)


def _get_colour_mode() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None


def _create_csv_writer() -> Callable[["BatchResult"], None]:
    from emowatch.cli.csv_output import CsvWriter

    sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
    return CsvWriter(sys.stdout).write_batch


def _write_events(result: "BatchResult") -> None:
    lines = [event.to_json() for event in result.events]
    if sys.stdout.isatty():
        # JSON does not escape every control character, and IDs, tags and slots may contain them.
        lines = ["".join(map(_escape_json_character, line.decode())).encode() for line in lines]
    sys.stdout.buffer.write(b"".join(line + b"\n" for line in lines))
    sys.stdout.buffer.flush()


def _escape_json_character(character: str) -> str:
    is_printable = escape_control_characters(character) == character
    return character if is_printable else f"\\u{ord(character):04x}"


def _create_transcript_writer() -> Callable[["BatchResult"], None]:
    from emowatch.cli.transcript import TranscriptFormatter

    formatter = TranscriptFormatter(shutil.get_terminal_size().columns)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]

    def write_batch(result: "BatchResult") -> None:
        lines = (line for applied_record in result.applied for line in formatter.format_lines(applied_record))
        typer.echo("".join(f"{line}\n" for line in lines), nl=False, color=_get_colour_mode())

    return write_batch
