"""Parses the timestamp formats that spreadsheets export."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal

from emowatch.errors import InvalidRecordError
from emowatch.ingest.files.lines import FileParseError

_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_COMPACT_TIMESTAMP = re.compile(r"20\d{6}(\d{6})?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M)?", re.IGNORECASE)
_YEAR_LAST_DATE = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d{2,4}")
# A spreadsheet's serial date counts days from this epoch. The range covers the years 1954 to 2119.
_SERIAL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_SERIAL_DAYS = range(20_000, 80_000)
_DEFAULT_DATETIME = datetime(1, 1, 1)  # noqa: DTZ001


class DateParser:
    """Parses the timestamps of one file. The first unambiguous date sets the order for later rows."""

    def __init__(self, date_order: Literal["dmy", "mdy"] | None) -> None:
        self._date_order = date_order

    def parse_timestamp(self, date_cell: str, time_cell: str, line_number: int) -> str | None:
        """Return ISO 8601 or Unix time from `date_cell`, `time_cell` or both, or None if there is no date.

        Raises:
            InvalidRecordError: The cells do not contain a timestamp.
            FileParseError: The date order at `line_number` is ambiguous, or differs from that of other rows.
        """
        text = (
            f"{date_cell} {time_cell}".strip()
            if not time_cell or _TIME_OF_DAY.fullmatch(time_cell)
            else time_cell
        )
        # A time without a date is a time of day, or an offset from the start of a call.
        if not text or _TIME_OF_DAY.fullmatch(text):
            return None
        if _ISO_TIMESTAMP.fullmatch(text):
            return text
        if _NUMBER.fullmatch(text) and not _COMPACT_TIMESTAMP.fullmatch(text):
            return _convert_serial_date(text.replace(",", "."))
        return self._parse_free_form(text, line_number).isoformat()

    def _parse_free_form(self, text: str, line_number: int) -> datetime:
        from dateutil import parser

        day_first = False
        if match := _YEAR_LAST_DATE.search(text) if not re.match(r"\d{4}", text) else None:
            first_number, second_number = int(match[1]), int(match[3])
            detected_order: Literal["dmy", "mdy"] | None = (
                "dmy" if first_number > 12 or match[2] == "." else "mdy" if second_number > 12 else None
            )
            if max(first_number, second_number) > 12 and self._date_order not in (None, detected_order):
                raise FileParseError(
                    line_number,
                    f"{match[0]} is not in the order {self._date_order}, which the other dates use",
                )
            self._date_order = self._date_order or detected_order
            if self._date_order is None and first_number != second_number:
                raise FileParseError(
                    line_number,
                    f"in {match[0]}, the day or the month may come first: pass --dates dmy or --dates mdy",
                )
            day_first = self._date_order == "dmy"
        try:
            return parser.parse(
                text, default=_DEFAULT_DATETIME, dayfirst=day_first, tzinfos=_resolve_time_zone
            )
        except (ValueError, OverflowError):
            raise InvalidRecordError(
                "timestamp should be a date and time, such as 2027-01-02 08:00:00, with any zone as +01:00"
            ) from None


def _convert_serial_date(number: str) -> str:
    if _SERIAL_DAYS.start <= (days := float(number)) < _SERIAL_DAYS.stop:
        return (_SERIAL_EPOCH + timedelta(milliseconds=round(days * 86_400_000))).isoformat()
    return number


def _resolve_time_zone(name: str | None, offset: int | None) -> tzinfo | int:
    if name and offset is None:
        raise ValueError("a time zone abbreviation, such as CST or IST, is ambiguous")
    return offset or UTC
