"""Escapes and formats text for output."""

import re

# Control characters, line separators, bidirectional formatting characters and lone surrogates.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A spreadsheet that expects another delimiter ignores the quotes, and starts a cell after any of these.
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with a backslash escape for each character that a terminal interprets."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_csv_formulas(cell: str) -> str:
    """Return `cell` with an apostrophe before each part that a spreadsheet could evaluate as a formula."""
    return _FORMULA_START.sub(r"\1'", cell)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which takes a plural `s` unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
