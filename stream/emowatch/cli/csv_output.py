"""Writes turns and their scores as CSV, with spreadsheet formulas escaped."""

import csv
import json
from typing import TextIO

from emowatch.monitor.results import BatchResult
from emowatch.text import escape_control_characters, escape_csv_formulas

_EVENT_FIELDS = ("emotion", "confidence", "valence", "elicitor", "conduct", "risk")
COLUMNS = (
    "conversation_id",
    "turn_id",
    "timestamp",
    "speaker",
    "text",
    *_EVENT_FIELDS,
    "mood",
    "flags",
    "alerts",
    "tags",
    "language",
)


class CsvWriter:
    """Writes a header and then one row for each turn to `file`."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._is_terminal = file.isatty()
        self._writer = csv.writer(file)
        if file.seekable() and not self._is_terminal and not file.tell():
            file.write("\ufeff")  # Without a byte order mark, Excel assumes the system's legacy code page.
        self._writer.writerow(COLUMNS)

    def write_batch(self, result: BatchResult) -> None:
        """Write a row for each turn in `result`, and flush the file."""
        for _, events, rule_input in result.applied:
            if rule_input:
                event = rule_input.event
                fired_rule_names = (
                    alert.rule for alert in events if alert.type == "alert" and alert.status == "firing"
                )
                cells = (
                    event.conversation_id,
                    event.turn_id,
                    event.timestamp.isoformat(),
                    rule_input.speaker,
                    rule_input.text,
                    *(getattr(event, name, None) for name in _EVENT_FIELDS),
                    rule_input.mood.level,
                    " ".join(event.flags),
                    " ".join(fired_rule_names),
                    json.dumps(event.tags, ensure_ascii=False) if event.tags else "",
                    event.language,
                )
                self._writer.writerow(
                    self._escape_cell(cell) if isinstance(cell, str) else cell for cell in cells
                )
        self._file.flush()

    def _escape_cell(self, cell: str) -> str:
        return escape_csv_formulas(escape_control_characters(cell) if self._is_terminal else cell)
