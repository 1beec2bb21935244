"""Identifies a turn's language, and decides whether the model supports it.

An unsupported turn raises no alert, so an uncertain turn counts as supported. The thresholds are weights, as
`LanguageScore` defines them. `benchmarks/language.py` measures their error rates.
"""

import re
import unicodedata
from collections.abc import Collection
from typing import Literal, NamedTuple

from emowatch.language.ngram_scores import KNOWN_LANGUAGES, LanguageScore, rank_languages

Support = Literal["supported", "mixed", "unsupported"]

_MIN_SENTENCE_WORDS = 3
_MIN_UNKNOWN_WORDS = 4
_MIN_SCRIPT_LETTERS = 4
_MAX_NAME_CHARACTERS = 48

_MIN_LANGUAGE_WEIGHT = 1.0
_MIN_WORD_WEIGHT = 0.5
_MAX_UNKNOWN_WEIGHT = 0.7
_MIN_SUPPORTED_MARGIN = 0.3
_MIN_UNSUPPORTED_MARGIN = 0.6
_MIN_SHORT_TURN_MARGIN = 1.0
_MAX_LOANWORD_MARGIN = 0.5

# Redaction placeholders, URLs, handles, and the characters that the library cannot accept.
_NON_LINGUISTIC_PATTERN = re.compile(r"\[[a-z]+\]|(?:https?://|www\.)\S+|[@#]\w+|[\x00\ud800-\udfff]")
_WORD_PATTERN = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")
_LATIN_WORD_PATTERN = re.compile(r"[a-zA-ZÀ-ɏḀ-ỿ]+(?:['’][a-zA-ZÀ-ɏḀ-ỿ]+)*")
_EMOTICON_SYMBOL_PATTERN = re.compile(r"[()\\_^]")
_NON_LATIN_LETTER_PATTERN = re.compile(r"[^\W\d_\x00-\u02ffḀ-ỿ]")


class LanguageResult(NamedTuple):
    """The language of a turn, and whether the model supports it."""

    language: str | None
    """An ISO 639-1 code, or None if neither the turn nor its conversation identifies one."""
    support: Support
    """`mixed` is an unsupported turn that may have a word of a supported language, such as an insult."""


def identify_language(
    text: str, model_languages: Collection[str], conversation_language: str | None = None
) -> LanguageResult:
    """Return the language of `text`, and whether it is one of `model_languages` (ISO 639-1 codes).

    A short or uncertain `text` takes `conversation_language`. If that is None, it is supported.
    """
    supported_languages = frozenset(model_languages)
    text = _NON_LINGUISTIC_PATTERN.sub(" ", unicodedata.normalize("NFKC", text))
    top_score, second_score = rank_languages(text, KNOWN_LANGUAGES)
    margin = top_score.weight - second_score.weight
    is_top_supported = top_score.language in supported_languages and top_score.weight >= _MIN_LANGUAGE_WEIGHT
    if is_top_supported and margin >= _MIN_SUPPORTED_MARGIN and _is_sentence(text):
        return LanguageResult(top_score.language, "supported")

    is_conversation_supported = conversation_language in supported_languages
    # If the library lacks one of the model's languages, any text may be in that language.
    if not is_top_supported and supported_languages <= KNOWN_LANGUAGES:
        if _has_unsupported_script(text, supported_languages):
            is_identified = len(set(_NON_LATIN_LETTER_PATTERN.findall(text))) >= _MIN_SCRIPT_LETTERS
            language = top_score.language if is_identified and top_score.language else conversation_language
            return _build_unsupported_result(text, language, supported_languages)
        if _is_unsupported_sentence(text, top_score, supported_languages):
            return _build_unsupported_result(text, top_score.language, supported_languages)
        # In a supported conversation, a few unknown words are more probably a name or typing errors.
        if _has_unknown_words(text, _MIN_UNKNOWN_WORDS + is_conversation_supported, supported_languages):
            return _build_unsupported_result(text, None, supported_languages)

    if is_conversation_supported:
        return LanguageResult(conversation_language, "supported")
    if is_top_supported and margin >= _MIN_SHORT_TURN_MARGIN and not _is_name(text):
        return LanguageResult(top_score.language, "supported")
    if conversation_language is None:
        return LanguageResult(None, "supported")
    # The library lacks slang, rare words and emoji, such as "kys" or "overdosed", which the model can score.
    conversation_weight = _compute_weight(text, frozenset([conversation_language]))
    if conversation_weight < _MIN_WORD_WEIGHT and not _NON_LATIN_LETTER_PATTERN.search(text):
        return LanguageResult(conversation_language, "mixed")
    return _build_unsupported_result(text, conversation_language, supported_languages)


def _compute_weight(text: str, languages: frozenset[str]) -> float:
    return rank_languages(text, languages)[0].weight


def _is_sentence(text: str) -> bool:
    """Return whether `text` has enough distinct words to identify its language, and is not a name."""
    distinct_words = set()
    for match in _WORD_PATTERN.finditer(text):
        distinct_words.add(match[0].lower())
        if len(distinct_words) == _MIN_SENTENCE_WORDS:
            return not _is_name(text)
    return False


def _is_name(text: str) -> bool:
    """Return whether `text` has the form of a name or an address: capitalised words and short particles."""
    if len(text) > _MAX_NAME_CHARACTERS or "?" in text or "!" in text:
        return False
    words = _WORD_PATTERN.findall(text)
    particles = [word for word in words if not word.istitle()]
    return len(words) >= max(2, 2 * len(particles)) and all(len(word) <= 3 for word in particles)


def _has_unsupported_script(text: str, supported_languages: frozenset[str]) -> bool:
    """Return whether `text` is mostly non-Latin words that no language in `supported_languages` has."""
    if text.isascii():
        return False
    non_latin_text = _LATIN_WORD_PATTERN.sub(" ", text)
    letter_count = len(_NON_LATIN_LETTER_PATTERN.findall(text))
    # An emoticon such as ¯\_(ツ)_/¯ has few letters among its symbols.
    symbol_count = len(_EMOTICON_SYMBOL_PATTERN.findall(text))
    return (
        letter_count > symbol_count
        and letter_count >= 2 * len(_LATIN_WORD_PATTERN.findall(text))
        and _compute_weight(non_latin_text, supported_languages) < _MIN_WORD_WEIGHT
        and not _is_name(text)
    )


def _is_unsupported_sentence(
    text: str, top_score: LanguageScore, supported_languages: frozenset[str]
) -> bool:
    """Return whether `text` is a sentence that is clearly in the language of `top_score`.

    `top_score` must exceed the score of every one of `supported_languages` by a margin.
    """
    if top_score.weight < _MIN_LANGUAGE_WEIGHT or not _is_sentence(text):
        return False
    supported_weight = _compute_weight(text, supported_languages)
    if supported_weight > top_score.weight - _MIN_UNSUPPORTED_MARGIN:
        return False
    # A foreign name in a supported sentence must not decide its language.
    common_text = " ".join(word for word in text.split() if not word.istitle())
    common_weight = _compute_weight(common_text, frozenset([top_score.language]))
    return common_weight >= _compute_weight(common_text, supported_languages)


def _has_unknown_words(text: str, min_word_count: int, supported_languages: frozenset[str]) -> bool:
    """Return whether `text` has at least `min_word_count` words, which hardly match `supported_languages`.

    This detects the languages that the library lacks, such as Swahili, or Hindi in Latin letters.
    """
    words = [word for word in _LATIN_WORD_PATTERN.findall(text) if len(word) > 1]
    common_words = {word.lower() for index, word in enumerate(words) if not (index and word.istitle())}
    return (
        len(common_words) >= min_word_count
        and _compute_weight(" ".join(sorted(common_words)), supported_languages) < _MAX_UNKNOWN_WEIGHT
    )


def _build_unsupported_result(
    text: str, language: str | None, supported_languages: frozenset[str]
) -> LanguageResult:
    """Return the result for `text`, which is not in `supported_languages` but may have words of them."""
    if language in supported_languages:
        language = None
    own_language = frozenset([language] if language else [])
    is_mixed = any(
        _compute_weight(word, supported_languages)
        >= max(_MIN_WORD_WEIGHT, _compute_weight(word, own_language) - _MAX_LOANWORD_MARGIN)
        for word in set(_WORD_PATTERN.findall(text))
    )
    return LanguageResult(language, "mixed" if is_mixed else "unsupported")
