"""Masks digits that are not personal data: prices, dates, times, versions and alphanumeric codes."""

import re

from emowatch.redact.context_keywords import CARD_NOUNS, PHONE_NOUNS
from emowatch.redact.normalization import MASK_CHARACTER, apply_replacements

_DAY, _MONTH, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:19|20)\d\d"
COMPACT_TIME = r"(?:[01]\d|2[0-4])[0-5][05]"
_AMOUNT = r"(?:[1-9]\d{0,2}(?:[ .,']\d{3}){1,4}|[1-9]\d{0,8}|0)(?:[.,]\d\d?)?(?!\d)"
_CURRENCY = r"(?:usd|eur|gbp|inr|idr|jpy|chf|rs|rp|kr|dollars?|euros?|pounds?|rupees?|yen)"
_NON_SENSITIVE_NUMBER = re.compile(
    rf"""\b[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\b
    | (?:[$£€¥₹]|\b{_CURRENCY}\.?)[ ]?{_AMOUNT}
    | (?<!\d)\d\d?:\d\d(?::\d\d(?:[.,]\d{{1,9}})?)?(?:[+-]\d\d:?\d\d)?(?!\d)
    | (?<!\d)(?<!\d[-./])(?:
          {_YEAR}(?P<a>[-./]){_MONTH}(?P=a){_DAY} | {_DAY}(?P<b>[-./]){_DAY}(?P=b){_YEAR}
        | {_DAY}/{_DAY}/\d\d | (?<![\d)][ ]){_DAY}(?P<c>[-.]){_DAY}(?P=c)\d\d
        | (?<![\d)][ ])(?:{_DAY}[ ]{_DAY}[ ]{_YEAR} | {_YEAR}[ ]{_MONTH}[ ]{_DAY})(?![ ]\d)
        | {_DAY}/\d\d | {_MONTH}/{_YEAR}
        | (?<![\d)][ ])(?:{_YEAR}[ ]?[-/][ ]?{_YEAR} | {COMPACT_TIME}[ ]?-[ ]?{COMPACT_TIME})
        | \d\d?\.\d\d[ ]?-[ ]?\d\d?\.\d\d
        | {_DAY}[./]{_DAY}[./](?:{_YEAR}|\d\d)[ ]?-[ ]?{_DAY}[./]{_DAY}[./](?:{_YEAR}|\d\d)
        | [1-9]\d{{0,2}}(?:,\d{{3}}){{1,4}}(?:\.\d\d?)? | [1-9]\d{{0,2}}(?:[ .]\d{{3}}){{0,4}},\d\d(?![ ]\d)
        | (?<![\d)][ ])(?:[1-9]\d{{0,7}}\.\d\d? | \d\d?\.\d{{4,8}} | 1\d\d\.\d{{5,8}})
        | (?<![\d)][ ]){_AMOUNT}(?=[ ]?(?:[$£€¥₹%]|{_CURRENCY}\b))
        | \d\d?(?:[.]\d\d)?(?=[ ]?[ap]m\b|(?:st|nd|rd|th)\b)
        | (?:(?:1\d\d|2[0-5]\d|[1-9]?\d)\.){{3}}\d{{1,3}}
        | [1-9]\d{{0,2}}\.\d(?:\.\d{{1,6}}){{1,2}}
        | \d{{3}}-\d{{7}}-\d{{7}}
      )(?![-./]?\d)""",
    re.VERBOSE,
)
_ALPHANUMERIC_CODE = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++)*+")
# Matches a number with a missing space, which is not a code: "on07700900123thanks", "555-0132x12".
_UNSPACED_NUMBER = re.compile(
    rf"(?:(?:[A-Za-z][a-z]++-?|[oO](?=\d{{10}})|(?i:{PHONE_NOUNS}|{CARD_NOUNS}|call|[mt](?=-?0))[-_]?))*+\d[\d-]*+"
    r"(?:(?i:x|ext)\d{1,5}|[A-Za-z][a-z]++(?:-[a-z]++)*+|[A-Z]{4,}+|(?<=\d{10})[a-z])?"
)


def mask_exclusions(normalized: str) -> str:
    """Return `normalized` with its prices, dates, times, versions and alphanumeric codes masked."""

    def mask_code(match: re.Match[str]) -> str:
        word = match[0]
        return word if word.isalpha() or _UNSPACED_NUMBER.fullmatch(word) else MASK_CHARACTER * len(word)

    lowercase = normalized.lower()
    masks = (
        (*match.span(), MASK_CHARACTER * len(match[0])) for match in _NON_SENSITIVE_NUMBER.finditer(lowercase)
    )
    return _ALPHANUMERIC_CODE.sub(mask_code, apply_replacements(normalized, masks))
