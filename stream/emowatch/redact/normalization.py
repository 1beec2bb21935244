"""Normalizes text for pattern matching without changing its length, so that offsets stay valid."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

Replacements = Iterator[tuple[int, int, str]]
"""The start offset, end offset and replacement text of each span, in ascending order."""
MASK_CHARACTER = "\0"
DIGIT_GROUP = re.compile(r"\d+")


def apply_replacements(text: str, replacements: Replacements) -> str:
    """Return `text` with each span in `replacements` substituted."""
    parts, previous_end = [], 0
    for start, end, placeholder in replacements:
        parts += [text[previous_end:start], placeholder]
        previous_end = end
    return "".join(parts) + text[previous_end:]


def normalize_text(text: str) -> str:
    """Return `text` with ASCII digits, spaces and dashes, and with existing placeholders masked."""
    normalized = text.replace("\t", " ") if text.isascii() else "".join(map(_normalize_character, text))
    for placeholder in ("[email]", "[phone]", "[card]", "[iban]"):
        normalized = normalized.replace(placeholder, MASK_CHARACTER * len(placeholder))
    return normalized


@lru_cache(maxsize=4096)
def _normalize_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category in ("Zs", "Cf") or character == "\t":
        return " "
    if category == "Pd" or character in "−ー":
        return "-"
    if "！" <= character <= "～":
        return unicodedata.normalize("NFKC", character)
    return "I" if character == "İ" else character  # `lower()` lengthens only this letter.
