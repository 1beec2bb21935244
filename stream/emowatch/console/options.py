"""Declares the options of the commands that read files, and builds a `FileScorer` from them."""

import codecs
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emowatch.config.validation_messages import format_validation_message
from emowatch.console.error_handling import exit_with_error, print_warning

if TYPE_CHECKING:
    from emowatch.ingest.files.options import FileOptions
    from emowatch.ingest.sources import SourceDecoder
    from emowatch.offline.file_scorer import FileScorer
    from emowatch.settings import Settings


class DateOrder(StrEnum):
    """The order of the day and the month in a date such as 01/02/2027."""

    DMY = "dmy"
    MDY = "mdy"


def _declare_option(flag: str, *, help: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, rich_help_panel="Input", show_default=False)


FILES_HELP = "JSON Lines, JSON, CSV or TSV, optionally gzipped; - is standard input."
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help=FILES_HELP)]
Format = Annotated[
    str,
    _declare_option(
        "--format",
        help="native (the default), rasa, openai, otel, chatwoot, contact-lens, mapped, or a source's name.",
    ),
]
SourcesFile = Annotated[
    Path | None, _declare_option("--sources", help="A YAML file of named formats with options.")
]
Map = Annotated[
    list[str] | None,
    _declare_option("--map", help="Map a field to a JMESPath expression.", metavar="FIELD=EXPRESSION"),
]
Filter = Annotated[
    str | None,
    _declare_option(
        "--filter", help="Read only the records that match this expression.", metavar="EXPRESSION"
    ),
]
Tag = Annotated[list[str] | None, _declare_option("--tag", help="Add a tag.", metavar="NAME=EXPRESSION")]
Speaker = Annotated[
    list[str] | None,
    _declare_option("--speaker", help="Add an alias for a speaker.", metavar="NAME=user|system|bot|agent"),
]
Encoding = Annotated[
    str | None,
    _declare_option("--encoding", help="The files' encoding, such as cp1252 or utf-16. Default: UTF-8."),
]
Dates = Annotated[
    DateOrder | None,
    _declare_option("--dates", help="The order of the day and the month in CSV dates such as 01/02/2027."),
]


def build_file_scorer(
    settings: "Settings",
    source_name: str,
    *,
    field_mappings: list[str] | None,
    filter_expression: str | None,
    tag_mappings: list[str] | None = None,
    speaker_aliases: list[str] | None,
    encoding: str | None,
    date_order: DateOrder | None,
    backtesting: bool = False,
) -> "FileScorer":
    """Return a `FileScorer` that prints its warnings, configured by the values of this module's options.

    `source_name` is the value of `--format`, and `filter_expression`, `encoding` and `date_order` are the
    values of their options. Each item of `field_mappings`, `tag_mappings` and `speaker_aliases` has the form
    NAME=VALUE. `backtesting` is passed to `FileScorer`. An invalid option exits with status 2. Call this
    inside `exit_on_setup_error`, which reports the errors from loading the files and the model that
    `settings` names.
    """
    from emowatch.offline.file_scorer import FileScorer

    source_options = {
        "map": _parse_pairs("--map", field_mappings),
        "filter": filter_expression,
        "tags": _parse_pairs("--tag", tag_mappings),
        "speakers": _parse_pairs("--speaker", speaker_aliases),
    }
    return FileScorer(
        settings,
        _build_decoder(settings, source_name, source_options),
        build_file_options(encoding, date_order),
        on_warning=print_warning,
        backtesting=backtesting,
    )


def _build_decoder(settings: "Settings", source_name: str, source_options: dict[str, Any]) -> "SourceDecoder":
    from pydantic import ValidationError

    from emowatch.ingest.sources import SourceRegistry, UnknownSourceError

    overrides = {name: value for name, value in source_options.items() if value}
    sources = SourceRegistry(settings)
    try:
        return sources.build_decoder(source_name, **overrides) if overrides else sources[source_name]
    except UnknownSourceError as error:
        exit_with_error(f"--format {error}")
    except ValidationError as validation_error:
        first_error = validation_error.errors()[0]
        flag = "".join(f"--{name}".removesuffix("s") + ": " for name in first_error["loc"][:1])
        exit_with_error(flag + format_validation_message(first_error))


def build_file_options(encoding: str | None, date_order: DateOrder | None) -> "FileOptions":
    """Return the options for `encoding` and `date_order`. Exit with status 2 for an unknown encoding."""
    from emowatch.ingest.files.options import FileOptions

    try:
        if encoding:
            "".encode(codecs.lookup(encoding).name)  # also rejects binary codecs, such as hex
    except LookupError:
        exit_with_error(f"--encoding: {encoding} is not a text encoding; common values are cp1252 and utf-16")
    return FileOptions(encoding, date_order.value if date_order else None)


def _parse_pairs(flag: str, arguments: list[str] | None) -> dict[str, str]:
    pairs = [argument.partition("=") for argument in arguments or ()]
    if not all(name and value for name, _, value in pairs):
        exit_with_error(f"{flag} should have the form NAME=VALUE")
    return {name.strip(): value for name, _, value in pairs}
