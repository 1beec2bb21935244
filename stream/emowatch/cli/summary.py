"""Builds the final summary of `analyze` in constant memory: totals and the lowest-mood conversations."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from typer import style

from emowatch.monitor.results import BatchResult
from emowatch.text import escape_control_characters, format_count

_MAX_LISTED_CONVERSATIONS = 5
_NEGATIVE_MOOD_THRESHOLD = -0.1


class _MinimumMood(NamedTuple):
    """The turn at which a conversation's mood was lowest."""

    mood: float
    emotion: str
    text: str


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common()) or "none"


class AnalysisSummary:
    """Accumulates turn, emotion and alert counts, and tracks the conversations with the lowest mood."""

    def __init__(self) -> None:
        self._turn_count = 0
        self._conversation_count = 0
        self._emotion_counts: Counter[str] = Counter()
        self._unsupported_counts: Counter[str] = Counter()
        self._alert_counts: Counter[str] = Counter()
        self._minimum_moods: dict[str, _MinimumMood] = {}

    def add_batch(self, result: BatchResult) -> None:
        """Add the turns and alerts in `result` to the totals."""
        for _, events, rule_input in result.applied:
            self._alert_counts.update(
                alert.rule for alert in events if alert.type == "alert" and alert.status == "firing"
            )
            if not rule_input or "button" in (event := rule_input.event).flags:
                continue
            self._turn_count += 1
            if event.type == "emotion":
                self._conversation_count += rule_input.turn_number == 1
                if event.emotion:
                    self._emotion_counts[event.emotion] += 1
                else:
                    self._unsupported_counts[event.language or "unidentified"] += 1
                if event.emotion and event.mood < _NEGATIVE_MOOD_THRESHOLD:
                    self._update_minimum_mood(
                        event.conversation_id, _MinimumMood(event.mood, event.emotion, rule_input.text)
                    )

    def format_lines(self, terminal_width: int) -> Iterator[str]:
        """Yield the styled lines of the summary, with turn text truncated to fit `terminal_width`."""
        turn_total = format_count(self._turn_count, "turn")
        conversation_total = format_count(self._conversation_count, "conversation")
        unsupported_count = self._unsupported_counts.total()
        user_turn_count = self._emotion_counts.total() + unsupported_count
        yield style(f"{turn_total}; {user_turn_count:,} by users, in {conversation_total}.", bold=True)
        yield f"Emotions: {_format_counts(self._emotion_counts)}"
        if unsupported_count:
            unsupported_total = format_count(unsupported_count, "user turn")
            yield f"Unsupported language: {unsupported_total} ({_format_counts(self._unsupported_counts)})"
        yield f"Alerts: {_format_counts(self._alert_counts)}"
        if self._minimum_moods:
            yield style("Worst conversations, at their lowest mood:", bold=True)
            id_width = max(
                len(escape_control_characters(conversation_id)) for conversation_id in self._minimum_moods
            )
            for conversation_id, minimum in sorted(
                self._minimum_moods.items(), key=lambda pair: pair[1].mood
            ):
                escaped_id = escape_control_characters(conversation_id)
                prefix = f"  {escaped_id:<{id_width}}  {minimum.mood:+.2f}  {minimum.emotion:<12}  "
                text_lines = textwrap.wrap(
                    escape_control_characters(" ".join(minimum.text.split())),
                    max(20, terminal_width - len(prefix)),
                    max_lines=1,
                    placeholder="…",
                )
                yield prefix + "".join(text_lines)

    def _update_minimum_mood(self, conversation_id: str, minimum: _MinimumMood) -> None:
        self._minimum_moods[conversation_id] = min(minimum, self._minimum_moods.get(conversation_id, minimum))
        if len(self._minimum_moods) > _MAX_LISTED_CONVERSATIONS:
            highest_mood_id, _ = max(reversed(self._minimum_moods.items()), key=lambda pair: pair[1].mood)
            del self._minimum_moods[highest_mood_id]
