"""Maps the columns of a CSV file to turn fields by their header names."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from emowatch.errors import InvalidRecordError
from emowatch.ingest.files.dates import DateParser
from emowatch.ingest.files.lines import FileParseError
from emowatch.ingest.files.options import FileOptions
from emowatch.ingest.formats.envelopes import parse_json

if TYPE_CHECKING:
    from emowatch.ingest.formats.expressions import Expression

_CONVERSATION_SYNONYMS = (
    "(conversation|conv|convo|chat|session|ticket|thread|dialog|dialogue|case|call|interaction)"
)
# The patterns of each field are in priority order. Each must match a whole name from `_normalize_name`.
_COLUMN_PATTERNS = {
    "conversation_id": [
        "conversationid",
        f"{_CONVERSATION_SYNONYMS}(id|no|number|ref)",
        _CONVERSATION_SYNONYMS,
    ],
    "speaker": [
        "speaker",
        "(speaker|author|sender|participant|user|actor)?role|(speaker|author|sender|participant|user|actor)type",
        "author|sender|from|who|participant|party|actor|sentby",
    ],
    "role": ["role"],
    "text": ["text", "(message|msg)(text|body|content)?|utterance", "content|body", "comment|transcript"],
    "turn_id": ["turnid", "(message|msg|utterance)id"],
    "timestamp": ["timestamp", "datetime|dateandtime|(created|sent)(at|on|time|date)?|ts", "time"],
    "date": ["date"],
    "end": ["end"],
    "label": ["label"],
    "state": ["state"],
    "tags": ["tags"],
}
_REQUIRED_FIELDS = ("conversation_id", "speaker", "text")
_TAG_COLUMNS = ("bot", "channel", "queue", "agent")
_NESTED_COLUMN = re.compile(r"(tag|state)s?[.:]\s*(.+)", re.IGNORECASE)
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?E\+\d\d", re.IGNORECASE)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold().replace("#", "no"))


def _find_column_indices(header: Sequence[str], field: str) -> list[int]:
    for pattern in _COLUMN_PATTERNS[field]:
        if indices := [
            index for index, name in enumerate(header) if re.fullmatch(pattern, _normalize_name(name))
        ]:
            return indices
    return []


def _resolve_column(header: Sequence[str], expression: "Expression") -> object:
    """Return the name of the column that `expression` selects, or its result if it selects none."""
    try:
        return expression.evaluate({name: name for name in header})
    except InvalidRecordError:
        return None


def find_missing_fields(header: Sequence[str], options: FileOptions) -> list[str]:
    """Return the required turn fields that neither `header` nor the mappings in `options` provide."""
    return [
        field
        for field in _REQUIRED_FIELDS
        if not (
            _resolve_column(header, options.field_expressions[field])
            if field in options.field_expressions
            else _find_column_indices(header, field)
        )
    ]


class ColumnMapping:
    """Converts the rows under one header to records."""

    def __init__(self, header: list[str], line_number: int, options: FileOptions) -> None:
        """Resolve the columns of `header`, which is at `line_number`, except the fields mapped in `options`.

        Raises:
            FileParseError: Two columns match the same field.
        """
        self._header = header
        self._field_expressions = options.field_expressions
        self._date_parser = DateParser(options.date_order)
        self.column_count = max(index for index, name in enumerate(header, start=1) if name)
        self._timestamp_column = (
            str(_resolve_column(header, options.field_expressions["timestamp"]))
            if "timestamp" in options.field_expressions
            else None
        )
        self._column_indices: dict[str, int] = {}
        for field in (field for field in _COLUMN_PATTERNS if field not in options.field_expressions):
            if len(indices := _find_column_indices(header, field)) > 1:
                column_names = " and ".join(f"{index + 1} ({header[index]})" for index in indices[:2])
                raise FileParseError(
                    line_number,
                    f"columns {column_names} could both be {field}: rename one, or pass --map {field}=COLUMN",
                )
            if indices:
                self._column_indices[field] = indices[0]
        # If there is a `start` column, as in a call transcript, `end` is a time and not a flag.
        self._end_column_is_time = "end" not in options.field_expressions and "start" in map(
            _normalize_name, header
        )
        self._nested_columns = [
            ("tags", _normalize_name(name), index)
            for index, name in enumerate(header)
            if _normalize_name(name) in _TAG_COLUMNS
        ]
        for index, name in enumerate(header):
            if match := _NESTED_COLUMN.fullmatch(name):
                self._nested_columns.append(
                    ("tags" if match[1].lower() == "tag" else "state", match[2], index)
                )

    def build_record(self, cells: list[str], line_number: int) -> dict[str, object]:
        """Return the turn fields of the row `cells`, together with each cell under its column name.

        Raises:
            InvalidRecordError: A timestamp or a JSON cell is invalid.
            FileParseError: An ID or a timestamp at `line_number` was rounded, or its date order is ambiguous
                or inconsistent.
        """
        fields = {field: cells[index] for field, index in self._column_indices.items() if index < len(cells)}
        record: dict[str, object] = {**dict(zip(self._header, cells, strict=False)), **fields}
        for field in ("conversation_id", "turn_id", "timestamp"):
            text = (
                str(self._field_expressions[field].evaluate(record))
                if field in self._field_expressions
                else fields.get(field, "")
            )
            if _SCIENTIFIC_NOTATION.fullmatch(text):
                raise FileParseError(
                    line_number,
                    f"a spreadsheet has rounded {field} to {text}:"
                    " format the column as text, and export it again",
                )
            if field in fields and text.endswith(".0") and text[:-2].isdecimal():
                record[field] = text[:-2]
        if "timestamp" not in self._field_expressions and ("date" in fields or "timestamp" in fields):
            record["timestamp"] = self._date_parser.parse_timestamp(
                fields.get("date", ""), fields.get("timestamp", ""), line_number
            )
        if self._timestamp_column and self._timestamp_column in record:
            record[self._timestamp_column] = self._date_parser.parse_timestamp(
                "", str(record[self._timestamp_column]), line_number
            )
        if self._end_column_is_time:
            record["end"] = None
        for field in ("tags", "state"):
            if field not in self._field_expressions:
                record[field] = self._build_nested_field(field, fields.get(field, ""), cells)
        return record

    def _build_nested_field(self, field: str, cell: str, cells: list[str]) -> dict[str, object] | None:
        """Build `tags` or `state` from the JSON in `cell` and from the columns of individual keys."""
        key_columns = [(name, index) for parent, name, index in self._nested_columns if parent == field]
        values: dict[str, object] = {
            name: cells[index] for name, index in key_columns if index < len(cells) and cells[index]
        }
        # Ignore other values, which have a third-party meaning: a list of labels, or `open`.
        if cell.startswith("{"):
            try:
                return {**dict(parse_json(cell)), **values}  # type: ignore[call-overload]
            except InvalidRecordError as error:
                raise InvalidRecordError(f"{field} is {error}") from None
        return values or None
