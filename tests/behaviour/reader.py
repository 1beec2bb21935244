"""Parses the case files. The kind `de/insults` is `cases/de/insults.txt`, with one case per line:

    EXPECTATION: scored turn
    EXPECTATION: earlier turn >> earlier turn >> scored turn

Speakers alternate. The scored turn is the user's, except in `agent_abuse*` kinds, where it is the system's.

An expectation is one or more conditions joined by `and`. A condition is one or more labels joined by `or`,
and a leading `not` negates all of it. A label is an emotion, a flag, or the valence `negative`.

The files in `cases/flags/` cover every language: a comment such as `# de` starts each language's block.
"""

from dataclasses import dataclass
from pathlib import Path

SUITE_DIRECTORY = Path(__file__).parent
CASES_DIRECTORY = SUITE_DIRECTORY / "cases"
KINDS = sorted(f"{path.parent.name}/{path.stem}" for path in CASES_DIRECTORY.glob("*/*.txt"))
FLAG_KINDS = [kind for kind in KINDS if kind.startswith("flags/")]
LANGUAGES = ("en", "es", "de", "fr", "pt", "it", "nl")
TURN_SEPARATOR = " >> "

EMOTIONS = {"neutral", "satisfied", "dissatisfied", "abusive", "apologetic", "excited", "fearful"}
FLAGS = {
    "wants_human",
    "self_harm",
    "safety_incident",
    "legal_threat",
    "cancellation",
    "agent_abuse",
    "unsupported_language",
}
LABELS = EMOTIONS | FLAGS | {"negative"}


@dataclass(frozen=True)
class Condition:
    labels: frozenset[str]
    negated: bool

    def matches_event(self, event):
        # A satisfaction event has flags, but no emotion or valence.
        event_labels = {event.get("emotion"), *event["flags"]}
        if event.get("valence") == "negative":
            event_labels.add("negative")
        if self.labels == {"unsupported_language"} and not self.negated and event["emotion"] is not None:
            return False
        return bool(self.labels & event_labels) != self.negated

    def __str__(self):
        return ("not " if self.negated else "") + " or ".join(sorted(self.labels))


@dataclass(frozen=True)
class Case:
    conditions: tuple[Condition, ...]
    language: str
    speaker: str
    text: str
    # Each history holds the earlier turns of one conversation. `text` is scored once after each.
    histories: tuple[tuple[str, ...], ...]

    def matches_event(self, event):
        return all(condition.matches_event(event) for condition in self.conditions)


def parse_expectation(expectation):
    """Return the conditions of `expectation`. Raise ValueError for an unknown label."""
    conditions = []
    for clause in expectation.split(" and "):
        labels = frozenset(clause.removeprefix("not ").split(" or "))
        # A misspelt label after `not` would match every event.
        if unknown_labels := labels - LABELS:
            raise ValueError(f"unknown labels {sorted(unknown_labels)} in expectation {expectation!r}")
        conditions.append(Condition(labels, negated=clause.startswith("not ")))
    return tuple(conditions)


def read_lines(path):
    """Return the lines of `path` that are neither blank nor comments."""
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def read_paragraphs():
    return dict(line.split(": ", 1) for line in read_lines(SUITE_DIRECTORY / "calm_paragraphs.txt"))


def read_cases(kind):
    language, _, name = kind.partition("/")
    speaker = "system" if name.startswith("agent_abuse") else "user"
    cases = []
    for line in (CASES_DIRECTORY / f"{kind}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("# ") and line[2:] in LANGUAGES:
            language = line[2:]
        if not line.strip() or line.startswith("#"):
            continue
        if language not in LANGUAGES:
            raise ValueError(f"{kind}.txt has no language comment, such as '# en', before {line!r}")
        expectation, _, turns = line.partition(": ")
        *history, text = turns.split(TURN_SEPARATOR)
        histories = (tuple(history),)
        if name == "long_messages":
            text = text.format_map(read_paragraphs())
        elif name == "position":
            histories = ((), tuple(read_lines(SUITE_DIRECTORY / "calm_exchanges.txt")))
        cases.append(Case(parse_expectation(expectation), language, speaker, text, histories))
    return cases
