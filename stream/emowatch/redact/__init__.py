"""Replaces e-mail addresses, phone numbers, card numbers and IBANs with placeholders.

The patterns run on a normalized copy of the text. It has the same length, uses one representation for digits,
spaces and dashes, and masks the spans that are already classified. Every pattern is bounded or possessive, so
the running time is linear in the length of the text.
"""

import re

from emowatch.redact.cards import find_cards
from emowatch.redact.context_keywords import ContextType, classify_field_name
from emowatch.redact.emails import AT_SIGNS, EMAIL_PATTERN
from emowatch.redact.ibans import find_ibans
from emowatch.redact.normalization import apply_replacements, normalize_text
from emowatch.redact.phones import find_international_phones, find_national_phones

_MAX_PASSES = 5
_SIX_DIGITS = re.compile(r"\d(?:(?:[^\w:]{1,5}+|_)?\d){5}")


def redact(text: str) -> str:
    """Return `text` with `[email]`, `[phone]`, `[card]` and `[iban]` substituted for those values."""
    return _redact_in_context(text, "none")


def redact_field(name: str, value: str) -> str:
    """Return the redacted `value` of a slot or a tag. `name` distinguishes an `order_id` from a `phone`.

    Pass a JSON number as a string. `name` itself is not redacted.
    """
    return _redact_in_context(value, classify_field_name(name))


def _redact_in_context(text: str, field_context: ContextType) -> str:
    # A placeholder changes the context of adjacent text, so repeat until a pass changes nothing.
    for _ in range(_MAX_PASSES):
        redacted = text
        if "@" in text or "＠" in text or "%40" in text or "[at]" in text or "(at)" in text:
            addresses = EMAIL_PATTERN.finditer(text.replace("%40", " @ "))
            redacted = apply_replacements(
                text, ((*address.span("address"), "[email]") for address in addresses)
            )
        if _SIX_DIGITS.search(redacted):
            for find_replacements in (
                find_ibans,
                find_international_phones,
                find_cards,
                find_national_phones,
            ):
                redacted = apply_replacements(
                    redacted, find_replacements(normalize_text(redacted), field_context)
                )
        if redacted == text:
            return text
        text = redacted
    # Each pass separates only one of a series of concatenated values, so more passes would take quadratic
    # time. Redact all remaining candidates instead.
    text = re.sub(
        r"\S+", lambda word: "[email]" if any(at_sign in word[0] for at_sign in AT_SIGNS) else word[0], text
    )
    return re.sub(_SIX_DIGITS.pattern + r"\d*", "[phone]", text)
