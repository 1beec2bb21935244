"""Detects phone numbers in international and national formats."""

import re

from emowatch.redact.context_keywords import PHONE_NOUNS, ContextType, classify_context
from emowatch.redact.exclusions import COMPACT_TIME, mask_exclusions
from emowatch.redact.normalization import DIGIT_GROUP, Replacements

_TRAILING_PHONE_KEYWORD = re.compile(
    rf",? (?:is|that'?s) (?:my |the (?!number))(?:new )?(?:number|{PHONE_NOUNS})\b"
)
_LIST_SEPARATOR = re.compile(r"[ ,;/&]*+(?:(?:and|or) )?")
_INTERNATIONAL = re.compile(r"(?:\((?=\+ ?\d{1,4}\))|(?<!\d))\+ ?\(?[1-9]\d*+(?:[ ()./-]{1,3}\d++){0,14}+")
_NATIONAL = re.compile(
    r"(?:\((?=\d[\d -]{0,5}\)))?\d++(?:(?:[ ]{1,2}| ?[-./] ?| ?\((?=\d{1,5}\))|\)[ .-]{0,3})\d++)*+"
)
_UNAMBIGUOUS_PHONE = re.compile(r"\(\d{2,5}\) ?\d{3,5}[- ]\d{4}|0[1-9]\d{3} \d{6}")
_STANDALONE_PHONE = re.compile(r"0[1-9]\d{8,9}|(?:1[-. ]?)?\(?[2-9]\d\d[-. )]{1,2}\d{3}[-. ]\d{4}|[2-9]\d{9}")


def find_international_phones(normalized: str, field_context: ContextType) -> Replacements:
    """Yield a replacement for each phone number with a plus sign in `normalized`.

    `field_context` is unused. It gives every detector the same signature.
    """
    for sequence in _INTERNATIONAL.finditer(normalized):
        # Other numbers may follow, so use the longest prefix that is a phone number in its country.
        digits, candidates = "", []
        for group in DIGIT_GROUP.finditer(normalized, *sequence.span()):
            digits += group[0]
            if 8 <= len(digits) <= 16 and not re.match(r":\d\d\b", normalized[group.end() : group.end() + 4]):
                candidates.append((_score_plausibility(digits), group.end()))
        if candidates:
            plausibility, end = max(candidates)
            # A signed monetary amount.
            if not plausibility and re.fullmatch(r"\+ ?\d+\.\d\d|\+\d\d?(?: \d{3})+", sequence[0]):
                continue
            remainder = normalized[end : sequence.end()]
            if re.fullmatch(r"[-.]?\d+(?:[-.]\d+)*", remainder) and len(remainder) < 6:
                end = sequence.end()
            if plausibility or end == sequence.end():
                yield sequence.start(), end, "[phone]"


def _score_plausibility(digits: str) -> int:
    """Return 2 if `digits` is an assigned international number, 1 if only its length is valid, else 0."""
    import phonenumbers

    try:
        number = phonenumbers.parse("+" + digits)
    except phonenumbers.NumberParseException:
        return 0
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return 0
    return 1 + phonenumbers.is_valid_number(number)


def find_national_phones(normalized: str, field_context: ContextType) -> Replacements:
    """Yield a replacement for each phone number without a plus sign in `normalized`.

    `field_context` is the type of its field.
    """
    normalized = mask_exclusions(normalized)
    context, last_end, previous_number = field_context, 0, ""
    for sequence in _NATIONAL.finditer(normalized):
        if len(sequence[0]) < 6:
            continue
        # In "orders 4155550132 and 4155550133", one label applies to both numbers.
        continues_list = last_end and _LIST_SEPARATOR.fullmatch(normalized, last_end, sequence.start())
        has_same_format = len(previous_number) == len(sequence[0]) and previous_number.startswith(
            "0"
        ) == sequence[0].startswith("0")
        if not (continues_list and (has_same_format or context == "phone")):
            context = classify_context(normalized, sequence.start(), field_context)
        last_end, previous_number = sequence.end(), sequence[0]
        if _TRAILING_PHONE_KEYWORD.match(
            normalized[last_end : last_end + 40].lower()
        ) or _UNAMBIGUOUS_PHONE.fullmatch(sequence[0]):
            context = "phone"
        if context == "reference":
            # The label applies only to the first number: "order 88213 07700900123".
            label_end = sequence[0].find(" ")
            if label_end >= 5 and _STANDALONE_PHONE.fullmatch(sequence[0][label_end + 1 :]):
                yield sequence.start() + label_end + 1, last_end, "[phone]"
        else:
            yield from _find_phones_in_sequence(sequence, context)


def _find_phones_in_sequence(sequence: re.Match[str], context: ContextType) -> Replacements:
    """Yield the phone numbers in `sequence`, which only spaces may separate from other numbers."""
    tokens = list(re.finditer(r"\(?\d(?:[\d().-]*\d)?", sequence[0]))
    digit_count = sum(map(str.isdigit, sequence[0]))
    if digit_count > 16 and context != "phone" and re.fullmatch(r"(?:\d{4} ){4,}+\d{1,4}", sequence[0]):
        return
    token_index = 0
    while token_index < len(tokens):
        if token_index and re.fullmatch(r"\d|[1-9]\d|00", tokens[token_index][0]) and digit_count > 32:
            token_index += 1  # a list of small numbers
            continue
        start, end_offsets = (
            tokens[token_index].start(),
            [token.end() for token in tokens[token_index : token_index + 15]],
        )
        candidates = [sequence[0][start:end] for end in end_offsets if 6 <= end - start <= 32]
        number = next(
            (
                candidate
                for candidate in candidates
                if _STANDALONE_PHONE.fullmatch(candidate) and candidate[-4:].isdigit()
            ),
            None,
        )
        if token_index == 0 and digit_count <= 15 and _is_phone(sequence[0], context):
            has_trailing_number = number and len(number) >= 11 and sequence[0][len(number) :].startswith(" ")
            number = number if has_trailing_number else sequence[0]
        elif not number and (digit_count > 15 or len(tokens) <= 3):
            number = next(
                (
                    candidate
                    for candidate in reversed(candidates)
                    if _is_phone_within_sequence(candidate, context)
                ),
                None,
            )
        if number:
            yield sequence.start() + start, sequence.start() + start + len(number), "[phone]"
        token_index += sum(end <= start + len(number) for end in end_offsets) if number else 1


def _is_phone_within_sequence(number: str, context: ContextType) -> bool:
    digits = re.sub(r"\D", "", number)
    if " " not in number:
        return _is_phone(number, context)
    if digits.startswith("0"):
        return len(digits) in (10, 11) and _is_phone(number, context)
    return context == "phone" and 9 <= len(digits) <= 11


def _is_phone(number: str, context: ContextType) -> bool:
    """Return whether the whole of `number` is a phone number without a plus sign."""
    groups = DIGIT_GROUP.findall(number)
    digits, group_lengths = "".join(groups), tuple(map(len, groups))
    digit_count = len(digits)
    if not 6 <= digit_count <= 15:
        return False
    if context == "phone":
        return digit_count >= 7 or group_lengths in ((6,), (3, 3))
    if digit_count < 7 or re.fullmatch(f"{COMPACT_TIME} {COMPACT_TIME}", number):
        return False
    if (
        digit_count > 11
        and (exit_code := re.match("00|011", digits))
        and _score_plausibility(digits[exit_code.end() :])
    ):
        return True
    if ")" in number:
        return digit_count >= 8
    if re.match(r"0[1-9]", digits):
        return digit_count <= 13 and digit_count >= (9 if len(groups) == 1 else 8)
    # A zero-padded number, or a timestamp.
    if digits[0] == "0" or re.fullmatch(r"20[0-4]\d(?:0\d|1[0-2])[0-3]\d(?:\D?\d{4}|\D?\d{6})", number):
        return False
    if len(groups) > 1:
        # A counting sequence or a postcode.
        if digits in "123456789101112131415" or group_lengths in (
            (5, 4),
            (5, 3),
            (4, 3),
        ):
            return False
        # An amount with thousands separators.
        if set(group_lengths[1:]) == {3} and (
            digits.endswith("000") or (group_lengths[0] < 3 and digit_count < 9)
        ):
            return False
        if digit_count <= 9 and all(group.endswith("0") for group in groups):  # a range, such as 500-1000
            return False
        if digit_count <= 8:
            return group_lengths in ((3, 4), (4, 4), (2, 2, 2, 2), (3, 2, 3), (2, 3, 3), (3, 2, 2))
        # A list of sizes or seats. Phone numbers in digit pairs have 8 digits or start with 0.
        if set(group_lengths) == {2}:
            return False
        if digit_count <= 11:
            return group_lengths.count(1) <= 2 or max(group_lengths) == 1
    if digit_count > 11:
        return _score_plausibility(digits) > 0
    # Ten digits that start with 1 are more often a Unix timestamp than a phone number.
    return (
        digit_count == 11
        or (digit_count == 10 and digits[0] != "1")
        or (digit_count == 9 and digits[0] != "1")
    )
