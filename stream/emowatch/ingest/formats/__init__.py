"""Input formats, which extract items from a parsed record independently of its transport."""

from importlib import import_module
from typing import Any, Protocol, cast

from emowatch.ingest.formats.parsed_items import ItemCollector

FORMATS = ("native", "rasa", "openai", "otel", "chatwoot", "contact-lens", "mapped")


class Format(Protocol):
    """The interface of an input format.

    Each module named in `FORMATS` implements it, except `mapped`, which defines `MappedFormat`.
    """

    REQUIRED_FIELDS: str
    """Describes the fields that `matches_record` requires, for error messages."""
    FIELD_NAMES: dict[str, str]
    """Maps each `Turn` field to its name in this format, for error messages."""

    def matches_record(self, record: dict[str, Any]) -> bool:
        """Return whether `record` has this format's structure, even if it contains no turn."""

    def parse_record(self, record: dict[str, Any], collector: ItemCollector) -> None:
        """Add the items in `record`, if any, to `collector`.

        `record` matches this format, but any field may hold any JSON value.

        Raises:
            InvalidRecordError: A field is missing or invalid.
        """


def load_format(name: str) -> Format:
    """Import and return the module that implements the format `name`."""
    return cast(Format, import_module(f"{__name__}.{name.replace('-', '_')}"))


def detect_format(record: dict[str, Any]) -> str | None:
    """Return the name of the first built-in format that matches `record`, or None."""
    return next(
        (name for name in FORMATS if name != "mapped" and load_format(name).matches_record(record)), None
    )
