"""The options for reading a file, which cannot be detected from its content."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from emowatch.ingest.formats.expressions import Expression


class FileOptions(NamedTuple):
    """The properties of a file that the user specifies, because they cannot be detected."""

    encoding: str | None = None
    """The text encoding. None means UTF-8."""
    date_order: Literal["dmy", "mdy"] | None = None
    field_expressions: Mapping[str, "Expression"] = {}
    """The expressions of the user-mapped fields, which need no column with a recognized name."""
