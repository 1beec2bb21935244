"""Removes the markup and redaction marks that identify a corpus, so that a model cannot learn from them.

Random replacement values are seeded by the input text.
"""

import calendar
import html
import random
import re
import string

_COMPANIES = ("Northwind", "Contoso", "Fabrikam", "Altura", "Brightline", "Corvia", "Meridian", "Lumio")
_PRODUCTS = ("Plus", "Premium", "Connect", "Home", "Go", "Max")

_CFPB_DATE = re.compile(r"\bX{2,4}/X{2,4}/(?:(\d{2,4})\b|X{2,4}\b|year>?)?")
_CFPB_MARK = re.compile(r"(?P<previous>\b(?:(?!XX)[A-Za-z])+ |[#$] ?)?X{2,}(?:[ ,/-]*X{2,})*")
_BEFORE_NUMBER = {"#", "$", "number", "account", "no", "over", "owe", "ending"}
_BEFORE_MONTH = {"in", "on", "since", "until", "dated"}
_BEFORE_COMPANY = {"from", "with", "by", "at", "to", "of", "through", "via", "called", "contacted", "named"}

# A program's output and some ordinary words also come before a colon.
_IRC_ADDRESSEE = re.compile(
    r"^(?!(?:error|warning|bash|sudo|e|question|problem|help|thanks|ok|yes|no|ps|note)\s?:)"
    r"[\w\[\]\\`^{}|-]+ ?:+\s+(?=\S)",
    re.IGNORECASE,
)
_MARKDOWN_NOISE = re.compile(r"(?s:```.*?(?:```|\Z))|^[ \t]*>.*$|!\[[^\]]*\]\([^)]*\)", re.MULTILINE)


def _normalize_spaces(text: str) -> str:
    spaced_text = re.sub(r" (?=[,.;:!?]+(?: |$))", "", " ".join(text.split()))
    return re.sub(r",+(?=[,.])", "", spaced_text)


def clean_cfpb(text: str) -> str:
    """Return `text` with `XX/XX/XXXX` and `XXXX` replaced to fit the preceding word, or else removed."""
    generator = random.Random(text)

    def replace_date(match: re.Match[str]) -> str:
        year = match[1] or generator.randint(2015, 2024)
        return f"{generator.randint(1, 12):02}/{generator.randint(1, 28):02}/{year}"

    def replace_mark(match: re.Match[str]) -> str:
        previous_word = match["previous"] or ""
        word = previous_word.strip().lower()
        if word in _BEFORE_NUMBER:
            return f"{previous_word}{generator.randint(100, 9999)}"
        if word in _BEFORE_MONTH:
            return f"{previous_word}{calendar.month_name[generator.randint(1, 12)]}"
        return previous_word + (generator.choice(_COMPANIES) if word in _BEFORE_COMPANY else "")

    cleaned_text = _CFPB_MARK.sub(replace_mark, _CFPB_DATE.sub(replace_date, text))
    cleaned_text = re.sub(r"\{(\$[^{}]*)\}", r"\1", cleaned_text)
    return _normalize_spaces(re.sub(r"\(\W*\)", "", cleaned_text)).lstrip(",.;: ")


def clean_rsics(text: str) -> str:
    """Return `text` with names and digits for `cname--`, `pname--` and `####`, and no masking dashes."""
    generator = random.Random(text)
    text = re.sub(r"cname-*", generator.choice(_COMPANIES), text, flags=re.IGNORECASE)
    text = re.sub(r"pname-*", generator.choice(_PRODUCTS), text, flags=re.IGNORECASE)
    text = re.sub(r"#{2,}", lambda match: "".join(generator.choices(string.digits, k=len(match[0]))), text)
    return _normalize_spaces(re.sub(r'"*-{3,}"*', " ", text)).lstrip(",.;: ")


def clean_irc(text: str) -> str:
    """Return `text` without a leading `nick:`."""
    return _IRC_ADDRESSEE.sub("", text)


def clean_markdown(text: str) -> str:
    """Return `text` without fenced code blocks, quoted lines and images."""
    return " ".join(_MARKDOWN_NOISE.sub(" ", text).split())


def clean_tweet(text: str) -> str:
    """Return `text` without @mentions and GermEval's `|LBR|` line breaks, with HTML entities decoded."""
    return " ".join(re.sub(r"(?<!\w)@\w+|\|LBR\|", " ", html.unescape(text)).split())
