"""Reads CSV and TSV files as spreadsheets export them, and converts each row to a JSON record."""

import csv
import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from emowatch import limits
from emowatch.errors import InvalidRecordError
from emowatch.ingest.files.columns import ColumnMapping, find_missing_fields
from emowatch.ingest.files.lines import FileParseError, RawRecord, make_utf8_error
from emowatch.ingest.files.options import FileOptions

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 50
_MAX_BATCH_RECORDS = 512
_QUOTING_HINT = (
    'a cell with a quote, a separator or a line break goes in quotes, with each quote in it doubled ("")'
)


class _LineReader:
    """An iterator of decoded lines that counts them and can rewind within the current row."""

    def __init__(self, line_batches: Iterator[list[bytes]]) -> None:
        self._line_batches = line_batches
        self.pending_lines: deque[bytes] = deque()
        self.line_number = 0
        self.row_lines: list[bytes] = []
        """The lines that were read since this list was last cleared."""

    def __iter__(self) -> "_LineReader":
        return self

    def __next__(self) -> str:
        while not self.pending_lines:
            self.pending_lines.extend(next(self._line_batches))
        self.line_number += 1
        if len(line := self.pending_lines.popleft()) > limits.MAX_RECORD_BYTES:
            raise FileParseError(
                self.line_number, f"the line is over the limit of {limits.MAX_RECORD_BYTES:,} bytes"
            )
        self.row_lines.append(line)
        try:
            return line.decode("utf-8-sig") + "\n"
        except UnicodeDecodeError:
            raise make_utf8_error(self.line_number) from None

    def rewind_to_first_line(self) -> str:
        """Return the first line of the current row, and push its other lines back to be read again."""
        first_line, *other_lines = self.row_lines
        self.pending_lines.extendleft(reversed(other_lines))
        self.line_number -= len(other_lines)
        return first_line.decode("utf-8-sig")


def read_csv(line_batches: Iterator[list[bytes]], options: FileOptions) -> Iterator[list[RawRecord]]:
    """Yield batches of records from `line_batches`, using the date order and mappings in `options`.

    An invalid row becomes a record whose `error` is set.

    Raises:
        FileParseError: There is no usable header, or the rest of the file cannot be parsed.
    """
    line_reader = _LineReader(line_batches)
    delimiter, header = _find_header(line_reader, options)
    column_mapping = ColumnMapping(header, line_reader.line_number, options)
    rows = csv.reader(line_reader, delimiter=delimiter, skipinitialspace=True, strict=True)
    records: list[RawRecord] = []
    while True:
        line_number = line_reader.line_number + 1
        try:
            cells = [cell.strip() for cell in _read_row(rows, line_reader, delimiter)]
            # Concatenated files repeat the header.
            if any(cells) and cells != header:
                if any(cells[column_mapping.column_count :]):
                    raise InvalidRecordError(
                        f"the row has more cells ({len(cells)}) than the header"
                        f" ({column_mapping.column_count}): {_QUOTING_HINT}"
                    )
                records.append(
                    RawRecord(
                        line_number,
                        json.dumps(
                            column_mapping.build_record(cells, line_number), ensure_ascii=False
                        ).encode(),
                    )
                )
        except StopIteration:
            break
        except InvalidRecordError as error:
            records.append(RawRecord(line_number, b"", str(error)))
        except Exception:  # Yield the preceding rows before the error propagates.
            yield records
            raise
        if not line_reader.pending_lines or len(records) >= _MAX_BATCH_RECORDS:
            yield records
            records = []
    yield records


def _read_row(rows: Iterator[list[str]], line_reader: _LineReader, delimiter: str) -> list[str]:
    line_reader.row_lines.clear()
    try:
        return next(rows)
    except csv.Error as error:
        # Rewind, so that an unclosed quote does not consume later rows.
        line = line_reader.rewind_to_first_line()
        # Only spreadsheets quote TSV cells. In a database export, a quote is a literal character.
        if delimiter == "\t":
            return line.split("\t")
        raise InvalidRecordError(f"the row is not valid CSV ({error}): {_QUOTING_HINT}") from None


def _find_header(line_reader: _LineReader, options: FileOptions) -> tuple[str, list[str]]:
    """Return the delimiter and the column names of the first line that has every required column."""
    best_line_number, best_missing_fields = 1, find_missing_fields([], options) or ["text"]
    for line in line_reader:
        if "\0" in line:
            raise make_utf8_error(line_reader.line_number)
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                column_names = [
                    name.strip()
                    for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                ]
                missing_fields = find_missing_fields(column_names, options)
                if not missing_fields:
                    return delimiter, column_names
                if len(missing_fields) < len(best_missing_fields):
                    best_line_number, best_missing_fields = line_reader.line_number, missing_fields
        if line_reader.line_number >= _MAX_HEADER_LINE_NUMBER:
            break
    hint = f"add that name to a header row, or pass --map {best_missing_fields[0]}=COLUMN"
    if best_missing_fields[0] in options.field_expressions:
        hint = f"no column is named exactly {options.field_expressions[best_missing_fields[0]].text}"
    raise FileParseError(
        best_line_number,
        f"this is not JSON, and as a table it has no column for {' or '.join(best_missing_fields)}: {hint}",
    )
