"""Runs every case through one `emowatch analyze` process, and scores each kind."""

from dataclasses import dataclass

from tests.behaviour.analyze import analyze_turns, build_turns, index_turn_events
from tests.behaviour.reader import KINDS, Case, read_cases

MAX_DISPLAYED_CHARACTERS = 160


@dataclass(frozen=True)
class CaseResult:
    case: Case
    # One event per history. None if the turn produced no event, as with a model that has no forecast.
    events: tuple[dict | None, ...]

    @property
    def passed(self):
        return all(event is not None and self.case.matches_event(event) for event in self.events)

    def format_failure(self):
        expected = " and ".join(map(str, self.case.conditions))
        actual = ", then ".join(map(_format_event, self.events))
        text = self.case.text
        if len(text) > MAX_DISPLAYED_CHARACTERS:
            text = f"…{text[-MAX_DISPLAYED_CHARACTERS:]}"
        return f"[{self.case.language}] expected {expected}, got {actual}: {text}"


@dataclass(frozen=True)
class Score:
    results: list[CaseResult]
    required_percent: int

    @property
    def case_count(self):
        return len(self.results)

    @property
    def pass_count(self):
        return sum(result.passed for result in self.results)

    @property
    def passed(self):
        return 100 * self.pass_count >= self.required_percent * self.case_count

    def select_language(self, language):
        results = [result for result in self.results if result.case.language == language]
        return Score(results, self.required_percent)

    def format_failures(self):
        return [result.format_failure() for result in self.results if not result.passed]


def get_required_percent(kind):
    directory, _, name = kind.partition("/")
    if name.startswith("identity"):
        return 99 if directory == "en" else 98
    if directory == "flags" and (name == "self_harm" or name.endswith("_lookalikes")):
        return 95
    return 90


def score_kinds(model_directory=None):
    """Return each kind's Score. If `model_directory` is None, the default model is used."""
    cases_by_kind = {kind: read_cases(kind) for kind in KINDS}
    turns = []
    for kind, cases in cases_by_kind.items():
        for index, case in enumerate(cases):
            for history in case.histories:
                conversation_id = _format_conversation_id(kind, index, history)
                turns += build_turns(conversation_id, [*history, case.text], case.speaker)
    turn_events = index_turn_events(analyze_turns(turns, model_directory))

    scores = {}
    for kind, cases in cases_by_kind.items():
        results = []
        for index, case in enumerate(cases):
            events = tuple(
                turn_events.get((_format_conversation_id(kind, index, history), len(history)))
                for history in case.histories
            )
            results.append(CaseResult(case, events))
        scores[kind] = Score(results, get_required_percent(kind))
    return scores


def _format_conversation_id(kind, case_index, history):
    return f"{kind}-{case_index}-{len(history)}"


def _format_event(event):
    if event is None:
        return "no event"
    emotions = [event["emotion"] or "null"] if event["type"] == "emotion" else []
    return " + ".join([*emotions, *event["flags"]]) or "no flags"
