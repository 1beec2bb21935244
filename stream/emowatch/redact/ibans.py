"""Detects IBANs by each country's format and by their checksum."""

import re
from functools import cache

from emowatch.redact.context_keywords import ContextType, classify_context
from emowatch.redact.normalization import Replacements

_IBAN_START = re.compile(r"(?:(?<![a-z0-9])|(?<=iban))([a-z]{2})[ -]?\d\d(?=(?:[^\d:]{0,8}+\d){5})")
_IBAN_MISTYPED = re.compile(r"[a-z]{2} ?\d\d(?:[ -]?[a-z]{4})?(?:[ -]?[a-z]{0,4}\d){8,30}")


def find_ibans(normalized: str, field_context: ContextType) -> Replacements:
    """Yield a replacement for each IBAN in `normalized`. `field_context` is the type of its field."""
    normalized, previous_end = normalized.lower(), 0
    for prefix_match in _IBAN_START.finditer(normalized):
        start = prefix_match.start()
        if start < previous_end or not (pattern := _compile_country_pattern(prefix_match[1])):
            continue
        match, context = pattern.match(normalized, start), classify_context(normalized, start, field_context)
        if not (match and _has_valid_checksum(match[0])):
            # An IBAN with an invalid checksum still discloses most of the account number.
            if match and (context == "reference" or normalized[match.end() : match.end() + 1].isalnum()):
                match = None
            if not match and context == "iban":
                match = _IBAN_MISTYPED.match(normalized, start)
        if match:
            previous_end = match.end()
            yield start, previous_end, "[iban]"


@cache
def _compile_country_pattern(country_code: str) -> re.Pattern[str] | None:
    from stdnum import numdb

    bban = numdb.get("iban").info(country_code.upper())[0][1].get("bban")
    if not bban:
        return None
    character_classes = {"n": r"\d", "a": "[a-z]", "c": "[a-z0-9]"}
    parts = [("2", "n"), *re.findall(r"(\d+)!([nac])", bban)]
    return re.compile(
        country_code
        + "".join(
            rf"(?:[ .\n-]{{0,3}}+{character_classes[character_type]}){{{length}}}"
            for length, character_type in parts
        )
    )


def _has_valid_checksum(iban: str) -> bool:
    from stdnum.iso7064 import mod_97_10

    compact = re.sub(r"\W", "", iban).upper()
    return bool(mod_97_10.is_valid(compact[4:] + compact[:4]))
