"""Scores text against each language with the `eldc` library."""

import math
from functools import cache
from typing import Any, NamedTuple

import eldc

eldc.init()

KNOWN_LANGUAGES = frozenset(eldc.LANGUAGES)
"""The ISO 639-1 codes of the languages that the library identifies."""


class LanguageScore(NamedTuple):
    """A language, and the mean weight that it gives the n-grams of a text.

    An n-gram is a word, or six bytes of a longer word. Its weight is 0 if the language lacks it, about 1 if
    it is rare there, and 3 or more if it is among the most frequent.
    """

    language: str
    weight: float


_NO_SCORE = LanguageScore("", 0.0)


def rank_languages(text: str, languages: frozenset[str]) -> tuple[LanguageScore, LanguageScore]:
    """Return the two of `languages` that best match the first 1,000 bytes of `text`, best first.

    If fewer than two match, the missing scores have an empty language and a weight of 0.
    """
    if (detector := _get_detector(languages)) is None:
        return _NO_SCORE, _NO_SCORE
    # The library reports 1 - exp(-weight).
    scores = [
        LanguageScore(language, -math.log1p(-score))
        for language, score in detector.detect_details(text).scores.items()
    ]
    scores += _NO_SCORE, _NO_SCORE
    return scores[0], scores[1]


@cache
def _get_detector(languages: frozenset[str]) -> Any:
    """Return a detector that is restricted to `languages`, or None if the library supports none of them."""
    if not (known_languages := languages & KNOWN_LANGUAGES):
        return None
    detector = eldc.instance()
    detector.set_languages(sorted(known_languages))
    detector.set_scores(2)
    return detector
