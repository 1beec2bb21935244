"""Writes a spreadsheet of turns to label, and reads it after a spreadsheet program has saved it.

Each row contains its own context, so rows can be sorted, filtered and deleted. Each cell with a customer's
text or id starts with a fixed prefix, so that no program parses it as a formula, a number or a date, even
after conversion to CSV.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from io import BytesIO, StringIO
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from emowatch.domain.turns import Speaker
from emowatch_trainer.corpora.conversation_ids import CONVERSATION_TAG
from emowatch_trainer.corpora.schema import PICKED_TAG, CorpusTurn, Dialogue
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.labels import EMOWOZ_NAMES

SUFFIXES = (".xlsx", ".csv", ".tsv", ".txt", ".ods", ".xls")
CONTEXT_TURNS = 12

# The optional column is last, so that rows of sheets with and without it can be pasted under one header.
_COLUMN_WIDTHS = {"context": 70, "text": 50, "label": 14, "picked": 11, "id": 24, "earlier": 40, "flags": 24}
_REQUIRED_COLUMNS = [name for name in _COLUMN_WIDTHS if name != "flags"]
_WRAPPED_COLUMNS = ("context", "text")
_CONTEXT_COLUMN_TURNS = 3
# An Excel cell has a limit of 32,767 UTF-16 code units.
_MAX_TEXT_CHARACTERS = 16_000
_MAX_CONTEXT_CHARACTERS = 1_000
_LINE_HEIGHT_POINTS = 15
_MAX_ROW_HEIGHT_POINTS = 400
# Control characters that XML forbids, bidirectional overrides, and the start of Excel's `_xHHHH_` escape.
_UNSAFE_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
)
_TURN_PATTERN = re.compile(r"(user|system):(.*)", re.DOTALL)
_ID_PATTERN = re.compile(r"turn ([1-9]\d{0,8}) of (.+)")
_MAX_REPORTED_ERRORS = 20
_NO_FLAGS = "none"

_LABEL_DEFINITIONS = {
    "neutral": "No emotion shows: questions, facts, plain answers, calm reports of a fault.",
    "fearful": "Worried, sad or disappointed because of events, not because of the service.",
    "dissatisfied": "Unhappy with the bot, the agent or the service, without abusing anyone.",
    "apologetic": "Sorry for their own mistake or change of mind.",
    "abusive": "Insults, threatens or harasses.",
    "excited": "Happy about events, or looking forward to them.",
    "satisfied": "Pleased with the help, or thankful for it.",
}
_FLAG_DEFINITIONS = {
    "wants_human": "Asks for a person, or refuses the bot.",
    "self_harm": "The customer may harm themselves.",
    "safety_incident": "A product or service injured or endangered someone.",
    "legal_threat": "Threatens lawyers, a regulator or a chargeback.",
    "cancellation": "Wants or threatens to leave. Cancelling one booking or order does not count.",
}
_INSTRUCTIONS = (
    "Label the emotion that the customer shows in `text`. `context` and `earlier` have the preceding turns.",
    "Work from the top, and don't skip difficult turns: that would overstate the model's accuracy.",
    "A blank label is unknown, not neutral. Keep every column.",
    f"`flags` is optional. List all the turn's flags, separated by commas, or write {_NO_FLAGS}. "
    "A blank cell is unknown.",
)


class SheetTurn(NamedTuple):
    """The part of a turn that a sheet contains."""

    speaker: Speaker
    text: str


@dataclass(frozen=True)
class SheetRow:
    """A turn to label, with its context and its annotations."""

    conversation_id: str
    turn_number: int
    """The position of the turn to label in its conversation, starting at 1."""
    turns: Sequence[SheetTurn]
    """The context, followed by the turn to label."""
    picked: str
    label: str | None = None
    flags: tuple[str, ...] | None = None
    """Sorted. None is unknown."""

    @property
    def first_turn_number(self) -> int:
        """The position of `turns[0]` in the conversation."""
        return self.turn_number - len(self.turns) + 1


def is_sheet(file_name: str) -> bool:
    """Return whether `file_name` has the suffix of a spreadsheet."""
    return file_name.lower().endswith(SUFFIXES)


def check_output_path(path: Path) -> None:
    """Raise `TrainerError` if `path` exists or does not have the suffix `.xlsx`."""
    if path.suffix.lower() != ".xlsx":
        raise TrainerError(f"{path}: a sheet is written as a workbook, so its name must end with .xlsx")
    if path.exists():
        raise TrainerError(f"{path} exists and may contain labels: specify a new file")


def write_sheet(path: Path, rows: Sequence[SheetRow]) -> None:
    """Write `rows` to the new workbook `path`, with a second tab of instructions.

    Raises:
        TrainerError: `check_output_path` rejects `path`.
    """
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    check_output_path(path)
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    sheet.title = "turns"
    sheet.append(list(_COLUMN_WIDTHS))
    for row_number, row in enumerate(rows, 2):
        cells = _format_cells(row)
        sheet.append([cells[name] or None for name in _COLUMN_WIDTHS])
        for name, cell in zip(_COLUMN_WIDTHS, sheet[row_number], strict=True):
            cell.alignment = Alignment(vertical="top", wrap_text=name in _WRAPPED_COLUMNS)
        line_count = max(
            sum(len(line) // _COLUMN_WIDTHS[name] + 1 for line in cells[name].split("\n"))
            for name in _WRAPPED_COLUMNS
        )
        height = min((line_count + 1) * _LINE_HEIGHT_POINTS, _MAX_ROW_HEIGHT_POINTS)
        sheet.row_dimensions[row_number].height = height
    column_letters = {name: get_column_letter(number) for number, name in enumerate(_COLUMN_WIDTHS, 1)}
    for name, letter in column_letters.items():
        sheet.column_dimensions[letter].width = _COLUMN_WIDTHS[name]
        sheet[f"{letter}1"].font = Font(bold=True)
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = sheet.dimensions
    dropdown = DataValidation(type="list", formula1=f"labels!$A$1:$A${len(EMOWOZ_NAMES)}", allow_blank=True)
    dropdown.add(f"{column_letters['label']}2:{column_letters['label']}{len(rows) + 1}")
    sheet.add_data_validation(dropdown)

    instructions_tab = workbook.create_sheet("labels")
    for values in (
        *([name, _LABEL_DEFINITIONS[name]] for name in EMOWOZ_NAMES),
        [],
        *([None, instruction] for instruction in _INSTRUCTIONS),
        [],
        *_FLAG_DEFINITIONS.items(),
    ):
        instructions_tab.append(values)
    instructions_tab.column_dimensions["A"].width = _COLUMN_WIDTHS["flags"]

    workbook.save(buffer := BytesIO())
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(buffer.getvalue())


def _format_cells(row: SheetRow) -> dict[str, str]:
    context_lines = [_format_turn(turn, _MAX_CONTEXT_CHARACTERS) for turn in row.turns[:-1]]
    return {
        "context": "\n".join(context_lines[-_CONTEXT_COLUMN_TURNS:]),
        "text": _format_turn(row.turns[-1], _MAX_TEXT_CHARACTERS),
        "label": row.label or "",
        "picked": row.picked,
        "id": f"turn {row.turn_number} of {row.conversation_id}",
        "earlier": "\n".join(context_lines[:-_CONTEXT_COLUMN_TURNS]),
        "flags": _format_flags(row.flags),
    }


def _format_turn(turn: SheetTurn, max_characters: int) -> str:
    text = " ".join(_UNSAFE_CHARACTERS.sub(" ", turn.text).split())
    return f"{turn.speaker}: {text[:max_characters]}".strip()


def _format_flags(flags: Sequence[str] | None) -> str:
    return "" if flags is None else ", ".join(flags) or _NO_FLAGS


def read_sheet(path: Path) -> list[Dialogue]:
    """Return the dialogues in the sheet `path`. Rows with overlapping turns form one, in any row order.

    Raises:
        TrainerError: The sheet is invalid (see `read_rows`), or no row has a label or flags.
    """
    rows = read_rows(path)
    if not any(row.label or row.flags is not None for row in rows):
        raise TrainerError(f"{path} has no label yet: fill in its `label` column, and save it")
    groups_by_conversation: dict[str, list[list[SheetRow]]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.conversation_id, row.turn_number, list(row.turns))):
        groups = groups_by_conversation[row.conversation_id]
        if group := next((group for group in groups if _is_continuation(group[-1], row)), None):
            group.append(row)
        else:
            groups.append([row])
    all_groups = chain(*groups_by_conversation.values())
    return [_build_dialogue(group, f"#{index}") for index, group in enumerate(all_groups)]


def _is_continuation(previous_row: SheetRow, next_row: SheetRow) -> bool:
    """Return whether the rows share turns, all with equal text. Two exports can reuse a conversation id."""

    def format_shared_turn(row: SheetRow, turn_number: int) -> str:
        return _format_turn(row.turns[turn_number - row.first_turn_number], _MAX_CONTEXT_CHARACTERS)

    first_shared_number = max(previous_row.first_turn_number, next_row.first_turn_number)
    shared_numbers = range(first_shared_number, previous_row.turn_number + 1)
    return bool(shared_numbers) and all(
        format_shared_turn(previous_row, number) == format_shared_turn(next_row, number)
        for number in shared_numbers
    )


def _build_dialogue(rows: Sequence[SheetRow], dialogue_id: str) -> Dialogue:
    turns: dict[int, CorpusTurn] = {}
    for row in rows:
        for number, turn in enumerate(row.turns, row.first_turn_number):
            turns.setdefault(number, CorpusTurn(conversation_id="-", speaker=turn.speaker, text=turn.text))
        annotations = {
            "label": row.label,
            "gold_flags": None if row.flags is None else list(row.flags),
            "tags": {PICKED_TAG: row.picked, CONVERSATION_TAG: row.conversation_id},
        }
        turns[row.turn_number] = turns[row.turn_number].model_copy(update=annotations)
    return [turns[number].model_copy(update={"conversation_id": dialogue_id}) for number in sorted(turns)]


def read_rows(path: Path) -> list[SheetRow]:
    """Return the rows of the sheet `path`. Rows of one turn, as in concatenated sheets, are merged.

    Raises:
        TrainerError: The file is unreadable, lacks a column, has invalid cells, or has conflicting rows.
    """
    rows: dict[tuple[str, int, SheetTurn], SheetRow] = {}
    first_annotations: dict[tuple[object, str], tuple[str, str]] = {}
    errors = []
    for location, cells in _iter_records(path):
        try:
            row = _parse_row(cells)
        except ValueError as error:
            errors.append(f"{path}, {location}: {error}")
            continue
        key = row.conversation_id, row.turn_number, row.turns[-1]
        for column, value in (("label", row.label), ("flags", _format_flags(row.flags))):
            if value:
                first_value, first_location = first_annotations.setdefault((key, column), (value, location))
                if value != first_value:
                    errors.append(
                        f"{path}, {location}: `{column}` is {value} here, "
                        f"and {first_value} in {first_location} for the same turn"
                    )
        previous_row = rows.get(key, row)
        rows[key] = replace(
            row,
            picked="random" if previous_row.picked == "random" else row.picked,
            label=row.label or previous_row.label,
            flags=previous_row.flags if row.flags is None else row.flags,
        )
    if errors:
        omitted_count = len(errors) - _MAX_REPORTED_ERRORS
        summary = [f"and {omitted_count:,} more rows"] if omitted_count > 0 else []
        raise TrainerError("\n".join(errors[:_MAX_REPORTED_ERRORS] + summary))
    return list(rows.values())


def _parse_row(cells: Mapping[str, str]) -> SheetRow:
    label, picked = cells["label"].casefold(), cells["picked"].casefold()
    if label and label not in EMOWOZ_NAMES:
        raise ValueError(
            f"{cells['label'][:40]!r} is not a label: use one of {', '.join(EMOWOZ_NAMES)}, or a blank cell"
        )
    if picked not in ("random", "uncertain"):
        raise ValueError(f"`picked` should be random or uncertain, as it was written, not {picked[:40]!r}")
    if not (id_match := _ID_PATTERN.fullmatch(cells["id"])):
        raise ValueError(f"`id` should be as it was written, like 'turn 3 of c-17', not {cells['id'][:40]!r}")
    lines = [*cells["earlier"].splitlines(), *cells["context"].splitlines(), cells["text"]]
    turns = [_parse_turn(line.strip()) for line in lines if line.strip()]
    if not cells["text"].startswith("user:"):
        raise ValueError("`text` should start with 'user:', as it was written")
    return SheetRow(id_match[2], int(id_match[1]), turns, picked, label or None, _parse_flags(cells["flags"]))


def _parse_flags(cell: str) -> tuple[str, ...] | None:
    names = set(re.findall(r"[^\s,;+]+", cell.casefold()))
    if names == {_NO_FLAGS}:
        return ()
    if unknown := names - _FLAG_DEFINITIONS.keys():
        raise ValueError(
            f"{min(unknown)[:40]!r} is not a flag of a user turn: "
            f"use some of {', '.join(_FLAG_DEFINITIONS)}, or only {_NO_FLAGS}"
        )
    return tuple(sorted(names)) or None


def _parse_turn(line: str) -> SheetTurn:
    if not (match := _TURN_PATTERN.fullmatch(line)):
        raise ValueError(
            "each turn in `text`, `context` and `earlier` should start with 'user:' or 'system:'"
        )
    return SheetTurn(cast(Speaker, match[1]), " ".join(match[2].split())[:_MAX_TEXT_CHARACTERS])


def _iter_records(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and the cells, by column name, of each non-empty row that follows a header."""
    fewest_missing = _REQUIRED_COLUMNS
    for location_prefix, table in _read_tables(path):
        header: list[str] = []
        for row_number, values in enumerate(table, 1):
            location = f"{location_prefix}row {row_number}"
            cells = ["" if value is None else str(value).strip() for value in values]
            names = [cell.casefold() for cell in cells]
            missing = [name for name in _REQUIRED_COLUMNS if name not in names]
            fewest_missing = min(fewest_missing, missing, key=len)
            if not missing:
                if duplicates := [name for name in _COLUMN_WIDTHS if names.count(name) > 1]:
                    raise TrainerError(f"{path}, {location}: two columns are called {duplicates[0]}")
                header = names
            elif header:
                record = dict.fromkeys(_COLUMN_WIDTHS, "") | dict(zip(header, cells, strict=False))
                if any(record[name] for name in ("text", "label", "id")):
                    yield location, record
    if fewest_missing:
        raise TrainerError(
            f"{path} is not a sheet as `emowatch-trainer sample` writes it: "
            f"it lacks {', '.join(fewest_missing)}"
        )


def _read_tables(path: Path) -> list[tuple[str, Sequence[Sequence[object]]]]:
    """Return each tab of a workbook, or a text file parsed with each delimiter, after a location prefix.

    Only the correct delimiter produces a header.
    """
    from openpyxl import load_workbook

    try:
        if path.suffix.lower() == ".xlsx":
            tabs = load_workbook(path, data_only=True).worksheets
            return [(f"tab {tab.title!r}, ", list(tab.iter_rows(1, values_only=True))) for tab in tabs]
        text = path.read_text(encoding="utf-8-sig")
        return [("", list(csv.reader(StringIO(text), delimiter=delimiter))) for delimiter in ",;\t|"]
    except (UnicodeError, csv.Error, BadZipFile, ParseError, KeyError, ValueError) as error:
        raise TrainerError(f"can't read {path}: save it as .xlsx, or as CSV in UTF-8 ({error})") from error
