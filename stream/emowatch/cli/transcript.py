"""Formats conversations for a terminal. Colour is redundant: the text carries the same information."""

import textwrap
from collections.abc import Iterator

from typer import style

from emowatch.domain.events import AlertEvent, EmotionEvent, SatisfactionEvent, SummaryEvent
from emowatch.domain.records import AcceptedTurn
from emowatch.monitor.results import AppliedRecord
from emowatch.text import escape_control_characters, format_count

_EMOTION_WIDTH = 18
_MOOD_WIDTH = 8
_MARGIN_WIDTH = _EMOTION_WIDTH + _MOOD_WIDTH
_VALENCE_COLOURS = {"negative": "red", "positive": "green"}
_SEVERITY_COLOURS = {"info": "cyan", "warning": "yellow", "critical": "red"}
_TREND_ARROWS = {"rising": "↑", "steady": " ", "falling": "↓"}


class TranscriptFormatter:
    """Formats turns, alerts and summaries as a transcript that is `terminal_width` columns wide."""

    def __init__(self, terminal_width: int) -> None:
        self._text_width = max(20, terminal_width - _MARGIN_WIDTH - len("system  "))
        self._conversation_id: str | None = None

    def format_lines(self, applied_record: AppliedRecord) -> Iterator[str]:
        """Yield the styled lines for `applied_record`, after a heading if the conversation has changed."""
        record = applied_record.record
        if not (applied_record.rule_input or applied_record.events):
            return
        if record.conversation_id != self._conversation_id:
            if self._conversation_id is None:
                yield style(f"{'emotion':<{_EMOTION_WIDTH}}mood", dim=True)
            else:
                yield ""
            self._conversation_id = record.conversation_id
            yield style(f"── {escape_control_characters(record.conversation_id)} ──", bold=True)
        if record.kind == "turn" and applied_record.rule_input:
            yield from self._format_turn(record, applied_record.rule_input.event)
        for event in applied_record.events:
            # Omit the resolutions that the end of a conversation causes, because its summary follows.
            if event.type == "alert" and event.reason != "ended":
                yield " " * _MARGIN_WIDTH + _format_alert(event)
            elif event.type == "summary":
                yield style(_format_summary(event), bold=True)

    def _format_turn(self, turn: AcceptedTurn, event: EmotionEvent | SatisfactionEvent) -> Iterator[str]:
        text = " ".join([turn.text, *(f"[{flag}]" for flag in event.flags)])
        rows = [
            row
            for line in text.splitlines()
            for row in textwrap.wrap(escape_control_characters(line), self._text_width)
        ]
        is_system_turn = turn.speaker == "system"
        margin = _format_scores(event) + style(
            f"{turn.role or turn.speaker:<8}", dim=is_system_turn, bold=not is_system_turn
        )
        for row in rows or [""]:
            yield margin + (style(row, dim=True) if is_system_turn else row)
            margin = " " * (_MARGIN_WIDTH + 8)


def _format_scores(event: EmotionEvent | SatisfactionEvent) -> str:
    if event.type == "satisfaction":
        risk = "" if event.risk is None else f"{'  risk':<13}{event.risk:>4.0%}"
        return style(f"{risk:<{_MARGIN_WIDTH}}", dim=True)
    if "button" in event.flags:
        return " " * _MARGIN_WIDTH
    emotion = f"{event.emotion:<12} {event.confidence:>4.0%}" if event.emotion else "not read"
    mood = f"{round(event.mood, 2) + 0.0:+.2f}{_TREND_ARROWS[event.trend]}"
    colour = _VALENCE_COLOURS.get(event.valence or "")
    return style(f"{emotion:<{_EMOTION_WIDTH - 1}} ", fg=colour) + f"{mood:<{_MOOD_WIDTH}}"


def _format_alert(alert: AlertEvent) -> str:
    if alert.status == "resolved":
        return style(f"resolved: {alert.rule}", dim=True)
    description = f": {escape_control_characters(alert.description)}" if alert.description else ""
    line = f"▲ {alert.rule} ({alert.severity}){description}"
    return style(line, fg=_SEVERITY_COLOURS[alert.severity], bold=True)


def _format_summary(summary: SummaryEvent) -> str:
    turn_total = format_count(summary.turns, "turn")
    alerts = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in summary.alerts.items())
    return f"Ended after {turn_total}, with mood {summary.mood:+.2f}. Alerts: {alerts or 'none'}."
