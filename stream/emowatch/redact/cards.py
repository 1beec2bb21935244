"""Detects card numbers by issuer prefix, digit grouping and the Luhn checksum."""

import re

from emowatch.redact.context_keywords import ContextType, classify_context
from emowatch.redact.exclusions import mask_exclusions
from emowatch.redact.normalization import DIGIT_GROUP, Replacements

_CARD_ISSUER = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|3[47]\d{13}|3[0689]\d{12}|(?:2[2-7]|35|5\d|8[12])\d{14}|(?:5[06-8]|6\d)\d{14,17}"
)
_TRAILING_CARD_KEYWORD = re.compile(r"[ ,]*+(?:exp|cv[vc]|valid)", re.IGNORECASE)
_CARD_GROUP_LENGTHS = {(4, 4, 4, 4), (4, 6, 5), (4, 6, 4), (4, 4, 4, 3)}
_DIGIT_SEQUENCE = re.compile(r"(?<!\d)\d++(?:(?:[ \n]{1,3}| ?[-.] ?|[/_,])\d++)*+")


def find_cards(normalized: str, field_context: ContextType) -> Replacements:
    """Yield a replacement for each card number in `normalized`. `field_context` is the type of its field."""
    normalized = mask_exclusions(normalized)
    for sequence in _DIGIT_SEQUENCE.finditer(normalized):
        if len(sequence[0]) < 12:
            continue
        context = classify_context(normalized, sequence.start(), field_context)
        if _TRAILING_CARD_KEYWORD.match(normalized, sequence.end(), sequence.end() + 16):
            context = "card"
        groups = list(DIGIT_GROUP.finditer(normalized, *sequence.span()))
        start_index = 0
        while start_index < len(groups):
            window = [group[0] for group in groups[start_index : start_index + (6 if start_index else 20)]]
            group_count = (
                _count_card_groups(window, context, starts_sequence=start_index == 0)
                if not start_index or len(window[0]) > 3
                else 0
            )
            if group_count:
                yield groups[start_index].start(), groups[start_index + group_count - 1].end(), "[card]"
            elif [len(group) for group in window[:5]] == [4] * 5 and (
                context == "reference" or len(window) > 5
            ):
                break  # One in ten substrings of a long tracking number has a valid Luhn checksum.
            start_index += group_count or 1


def _count_card_groups(groups: list[str], context: ContextType, *, starts_sequence: bool) -> int:
    """Return the number of leading digit `groups` that form a card number, or 0 if none do."""
    mistyped_group_count, digits = 0, ""
    for group_count, group in enumerate(groups, 1):
        digits += group
        if len(digits) > 19:
            break
        if len(digits) < 13:
            continue
        group_lengths = tuple(map(len, groups[:group_count]))
        is_whole_sequence = starts_sequence and group_count == len(groups)
        has_standard_grouping = (
            group_count == 1 or group_lengths in _CARD_GROUP_LENGTHS or group_lengths == (4, 4, 4, 4, 3)
        )
        has_card_keyword = context == "card" and starts_sequence
        if (
            has_standard_grouping or has_card_keyword or (is_whole_sequence and context == "none")
        ) and _CARD_ISSUER.fullmatch(digits):
            if _has_valid_checksum(digits) and (context != "phone" or len(digits) > 13):
                return group_count
            if (
                group_lengths in _CARD_GROUP_LENGTHS
                and starts_sequence
                and context != "reference"
                and len(groups) <= group_count + 1
            ):
                mistyped_group_count = group_count
        if has_card_keyword and (has_standard_grouping or is_whole_sequence):
            mistyped_group_count = mistyped_group_count or group_count
    return mistyped_group_count


def _has_valid_checksum(digits: str) -> bool:
    from stdnum import luhn

    return bool(luhn.is_valid(digits))
