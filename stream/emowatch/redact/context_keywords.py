"""Classifies a number by the keywords that precede it, or by the name of its field."""

import re
from functools import lru_cache
from typing import Literal

ContextType = Literal["phone", "card", "iban", "reference", "none"]
PHONE_NOUNS = (
    r"(?:tele|cell|home|work)?phones?(?:number|no)?|tel|ph|mob|mobile|cell|landline|fax|whatsapp|msisdn"
    r"|t[eé]l[eé](?:fon|phon)\w*|handy(?:nummer)?|m[oó]vil|celular"
)
CARD_NOUNS = r"cards?|(?:credit|debit)card|cardnumber|cc|pan|visa|mastercard|amex|maestro"
_REFERENCE_NOUNS = (
    r"orders?|ord|ref|references?|tracking|booking|reservation|confirmation|invoices?|inv|receipt|tickets?"
    r"|(?<!in )case|claim|policy|account|acct|parcel|package|shipment|consignment|waybill|awb|transaction|txn"
    r"|serial|imei|sku|isbn|ean|upc|barcode|item|product|model|part|voucher|coupon|rma|po|pnr|train|flight"
    r"|(?<!caller )ids?|uuid|(?<!area )(?<!country )code|zip|zipcode|postcode"
    r"|version|build|timestamp|epoch|price|amount|total|balance|costs?"
    r"|(?:customer|member|membership|client|loyalty|meter)(?=[ ](?:number|no)\b)"
)
_REFERENCE_LABEL = re.compile(
    rf"(?:\b(?:{_REFERENCE_NOUNS})"
    r"(?:[ :#=/_\"'’(*-]|(?:(?<=:)|(?<=is)|(?<=number))\s+"
    r"|\b(?:numbers?|is|was|are|were|s|it|its|as|of|be|should|reads)\b"
    r"|\b(?:no|nr|num)\b\.?|n[°º]|(?<=ref)\.)*+|#[ ]?)\Z"
)
# Overrides the nearest label: in "the phone number on my order is …", the number is not an order ID.
_REFERENCE_OVERRIDE = re.compile(
    rf"\b(?:{PHONE_NOUNS}|{CARD_NOUNS}|(?:my|the|contact)(?= number (?:on|linked|registered)\b)|contact)"
    r"(?: number| no)? (?:and|on|for|in|with|linked|attached|registered|associated|used|i used)\b[^.?!,]*\Z"
    rf"|\b(?:{PHONE_NOUNS}|{CARD_NOUNS}|contact|call|my|his|her|our|their)[ :]*#[ :]*\Z"
)
_CONTEXT_KEYWORD = re.compile(
    rf"\b(?:(?P<phone>{PHONE_NOUNS}|call(?:ed|er|ing|back)?|ring|dial(?:l?ed)?|text|sms|reach(?:ed)?|contact"
    rf"|(?:my|his|her|our|their|new|home|work) (?:number|no|num))|(?P<card>{CARD_NOUNS})|(?P<iban>iban))\b"
    # The keyword must introduce the number: "I called twice about 75625428" has no phone number.
    r"(?=(?:\W*+\b(?:me|us|them|back|please|number|no)\b)*+\W*+(?!about|between|re\b)\w*+\W*+\Z"
    r"|.*\b(?:on|at|is|s|be|to|via|number|no)\W*+\Z|.*:\s*+\Z)"
)
_FIELD_NAME_KEYWORD = re.compile(
    rf"(?P<phone>phone|\b(?:{PHONE_NOUNS}|caller"
    r"|wa(?= id)|ani|dnis|sms|contact(?! id)|callback)\b(?: ?id\b)?)"
    rf"|\b(?P<card>{CARD_NOUNS})\b|\b(?P<iban>iban)\b"
    rf"|\b(?P<reference>{_REFERENCE_NOUNS}|(?:order|user|session|customer|ticket)(?:id|no|number)"
    r"|ts|time|date|at|ms|count|duration)(?: (?:numbers?|no|nr|num|cents))?\Z"
)


@lru_cache(maxsize=256)
def classify_field_name(name: str) -> ContextType:
    """Return the type of value that the field `name` indicates, such as "phone" for `customerPhone`."""
    words = " ".join(re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])", name[-100:])).lower()
    return _classify_last_keyword(_FIELD_NAME_KEYWORD, words)


def _classify_last_keyword(pattern: re.Pattern[str], words: str) -> ContextType:
    context_by_group: dict[str | None, ContextType] = {
        "phone": "phone",
        "card": "card",
        "iban": "iban",
        "reference": "reference",
    }
    matches = list(pattern.finditer(words))
    return context_by_group[matches[-1].lastgroup] if matches else "none"


def classify_context(normalized: str, start: int, field_context: ContextType) -> ContextType:
    """Return the type of the number at offset `start` in `normalized`.

    The keywords since the previous number determine it. If there are none, `field_context` applies.
    """
    words = re.split(r"[\d\0]", normalized[max(0, start - 64) : start])[-1].lower()
    if _REFERENCE_LABEL.search(words) and not _REFERENCE_OVERRIDE.search(words):
        return "reference"
    context = _classify_last_keyword(_CONTEXT_KEYWORD, words)
    # A field named `order` may hold a sentence, so "reference" applies only to a number at its start.
    return context if context != "none" or (field_context == "reference" and start > 2) else field_context
