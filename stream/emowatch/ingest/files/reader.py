"""Streams records from JSON Lines, JSON, CSV and TSV files and pipes, in constant memory."""

import codecs
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from emowatch import limits
from emowatch.ingest.files.lines import STDIN, FileParseError, RawRecord, read_chunks, split_lines
from emowatch.ingest.files.options import FileOptions

_MAX_BATCH_RECORDS = 512
_ARCHIVE_MAGIC_NUMBERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# The object may follow a Confluent schema ID prefix. In CSV, the quote would be doubled.
_JSON_LINE = re.compile(rb'^(?:\0.{4})?[ \t]*\{ *"[^"]', re.MULTILINE)
# A list, or an object whose first line does not close it and is not followed by another.
_JSON_DOCUMENT = re.compile(
    rb"\[\s*([\[\]{]|$)|\{\s*$|\{([^\r\n]*[^}\s])?[ \t]*[\r\n]+[ \t]*[\"}]|\{[^\r\n]*[\[{][ \t]*[\r\n]+[ \t]"
)


class FileError(Exception):
    """The rest of a file cannot be read. The message contains the file name and the cause."""


def get_display_name(path: Path) -> str:
    """Return the name of `path` for error messages."""
    return "<stdin>" if path == STDIN else str(path)


def read_records(
    path: Path, options: FileOptions | None = None, on_progress: Callable[[int], None] | None = None
) -> Iterator[list[RawRecord]]:
    """Yield the records of `path` in batches, without waiting for more input to fill a batch.

    `on_progress` receives the number of bytes read since its previous call. `options` gives the encoding, the
    date order and the mapped fields.

    Raises:
        FileError: The rest of the file cannot be read.
    """
    options, file_name, last_line_number = options or FileOptions(), get_display_name(path), 0
    try:
        for records in _parse_chunks(path, options, read_chunks(path, options.encoding, on_progress)):
            for start_index in range(0, len(records), _MAX_BATCH_RECORDS):
                last_line_number = records[-1].line_number
                yield records[start_index : start_index + _MAX_BATCH_RECORDS]
    except FileParseError as error:
        raise FileError(f"{file_name}:{error.line_number}: {error}") from None
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = (
            f"not {options.encoding}" if isinstance(error, UnicodeError) else getattr(error, "strerror", None)
        )
        raise FileError(
            f"{file_name}{f', after line {last_line_number}' if last_line_number else ''}: {cause or error}"
        ) from None


def _parse_chunks(path: Path, options: FileOptions, chunks: Iterator[bytes]) -> Iterator[list[RawRecord]]:
    """Detect the file type from the first of `chunks`, and return the matching parser's batches."""
    first_bytes = b""
    for chunk in chunks:
        first_bytes += chunk
        if (
            re.search(rb"\S[ \t]*[\r\n]", first_bytes.removeprefix(codecs.BOM_UTF8))
            or len(first_bytes) > 4096
        ):
            break
    chunks = chain([first_bytes], chunks)
    stripped_start = first_bytes.removeprefix(codecs.BOM_UTF8).lstrip()
    if first_bytes.startswith(_ARCHIVE_MAGIC_NUMBERS):
        raise FileParseError(1, "this is a workbook or a zip file: save the sheet as CSV, or unzip it")
    if _JSON_DOCUMENT.match(stripped_start):
        from emowatch.ingest.files.json_reader import read_json_document

        return read_json_document(chunks)
    has_csv_suffix = {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes[-2:]}
    if (
        not stripped_start
        or stripped_start.startswith(b"{")
        or (not has_csv_suffix and _JSON_LINE.search(stripped_start))
    ):
        return _read_json_lines(chunks)
    from emowatch.ingest.files.csv_reader import read_csv

    return read_csv(split_lines(chunks), options)


def _read_json_lines(chunks: Iterable[bytes]) -> Iterator[list[RawRecord]]:
    line_count = 0
    for lines in split_lines(chunks):
        yield [
            RawRecord(line_number, line)
            for line_number, line in enumerate(lines, line_count + 1)
            if not _is_blank(line)
        ]
        line_count += len(lines)


def _is_blank(line: bytes) -> bool:
    return len(line) <= limits.MAX_RECORD_BYTES and not line.removeprefix(codecs.BOM_UTF8).strip()
