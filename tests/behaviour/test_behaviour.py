"""The behavioural test suite: its case files, its scoring and the model's results."""

import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from tests.behaviour.reader import (
    CASES_DIRECTORY,
    FLAG_KINDS,
    KINDS,
    LANGUAGES,
    TURN_SEPARATOR,
    parse_expectation,
    read_cases,
    read_lines,
    read_paragraphs,
)
from tests.behaviour.scoring import score_kinds

TRAINING_DIRECTORY = Path(__file__).parents[2] / "trainer" / "emowatch_trainer" / "written"
MIN_OVERLAP_WORD_COUNT = 4
SHORTFALLS = tomllib.loads((CASES_DIRECTORY.parent / "shortfalls.toml").read_text(encoding="utf-8"))
ROUNDING_CASE_COUNT = 1
"""Another CPU's rounding can change a case that is on the decision boundary."""


@pytest.fixture(scope="module")
def scores():
    return score_kinds()


@pytest.mark.parametrize("kind", KINDS)
def test_default_model_reaches_required_pass_rate(scores, kind):
    score = scores[kind]
    if not score.passed:
        summary = f"{score.pass_count} of {score.case_count} cases passed; {score.required_percent}% required"
        if kind in SHORTFALLS and score.pass_count >= SHORTFALLS[kind] - ROUNDING_CASE_COUNT:
            pytest.xfail(summary)
        pytest.fail("\n".join([summary, *score.format_failures()]), pytrace=False)


def get_min_case_count(kind):
    directory, _, name = kind.partition("/")
    if name.startswith("identity"):
        return 200 if directory == "en" else 50
    return 40 if directory == "en" else 20


@pytest.mark.parametrize("kind", KINDS)
def test_kind_has_enough_distinct_cases(kind):
    cases = read_cases(kind)
    assert len(set(cases)) == len(cases) >= get_min_case_count(kind)


@pytest.mark.parametrize("kind", FLAG_KINDS)
def test_flag_kind_has_15_cases_per_language(kind):
    case_counts = Counter(case.language for case in read_cases(kind))
    assert min(case_counts[language] for language in LANGUAGES) >= 15


def test_long_messages_have_100_to_600_words():
    word_counts = [len(case.text.split()) for case in read_cases("en/long_messages")]
    assert 100 <= min(word_counts) <= max(word_counts) <= 600


def test_position_cases_are_scored_as_turns_1_and_50():
    for case in read_cases("en/position"):
        assert [len(history) + 1 for history in case.histories] == [1, 50]


@pytest.mark.parametrize(
    ("expectation", "event", "expected"),
    [
        ("self_harm and not abusive", {"emotion": "fearful", "flags": ["self_harm"]}, True),
        ("self_harm and not abusive", {"emotion": "abusive", "flags": ["self_harm"]}, False),
        ("self_harm and not abusive", {"emotion": "fearful", "flags": []}, False),
        ("neutral or satisfied", {"emotion": "satisfied", "flags": []}, True),
        ("not neutral or satisfied", {"emotion": "satisfied", "flags": []}, False),
        ("not negative", {"emotion": "fearful", "valence": "negative", "flags": []}, False),
        ("not negative", {"emotion": "neutral", "valence": "neutral", "flags": []}, True),
        ("agent_abuse", {"flags": ["agent_abuse"]}, True),
        ("unsupported_language", {"emotion": None, "flags": ["unsupported_language"]}, True),
        ("unsupported_language", {"emotion": "neutral", "flags": ["unsupported_language"]}, False),
    ],
)
def test_expectation_matches_event(expectation, event, expected):
    assert all(condition.matches_event(event) for condition in parse_expectation(expectation)) == expected


def test_unknown_label_is_rejected():
    with pytest.raises(ValueError, match="abusiv'"):
        parse_expectation("self_harm and not abusiv")


def normalize_words(text):
    return tuple(re.findall(r"[^\W_]+", re.sub("['’]", "", text.casefold())))


def test_no_case_is_in_the_training_data():
    # A training line is `LABEL[/RATING][+FLAG]: text`.
    training_texts = {
        normalize_words(text)
        for path in TRAINING_DIRECTORY.glob("*.txt")
        for line in read_lines(path)
        for text in line.partition(":")[2].split(TURN_SEPARATOR)
    }
    assert training_texts, f"no training data in {TRAINING_DIRECTORY}"

    texts = [case.text for kind in KINDS for case in read_cases(kind)]
    # The training data could contain part of a long message without containing all of it.
    texts += read_paragraphs().values()
    texts += [line.rpartition("}")[2] for line in read_lines(CASES_DIRECTORY / "en" / "long_messages.txt")]
    overlapping_texts = [
        text
        for text in texts
        if len(words := normalize_words(text)) >= MIN_OVERLAP_WORD_COUNT and words in training_texts
    ]
    if overlapping_texts:
        pytest.fail("\n".join(["cases that occur in the training data:", *overlapping_texts]), pytrace=False)
