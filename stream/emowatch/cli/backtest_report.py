"""Prints the results of a backtest as tables or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from emowatch.domain.events import AlertEvent
from emowatch.offline.backtest import Backtest, RuleReport, compare_backtests
from emowatch.text import escape_control_characters, format_count

_MAX_EXAMPLE_IDS = 3


class FiredAlert(NamedTuple):
    """An alert that fired during a backtest."""

    alert: AlertEvent
    text: str
    """The text of the turn that triggered the alert."""


def print_json(candidate: Backtest, baseline: Backtest | None, fired_alerts: Sequence[FiredAlert]) -> None:
    """Print the reports of `candidate` and of `baseline`, if any, and `fired_alerts` as one JSON object."""
    report: dict[str, Any] = {
        "conversations": candidate.conversation_count,
        "unsupported_language": {
            "turns": candidate.unsupported_turn_count,
            "user_turns": candidate.user_turn_count,
        },
        "rules": list(map(asdict, candidate.build_reports())),
    }
    if baseline:
        report["against"] = list(map(asdict, baseline.build_reports()))
        report["differences"] = list(map(asdict, compare_backtests(candidate, baseline)))
    report["alerts"] = [fired_alert.alert.model_dump(mode="json") for fired_alert in fired_alerts]
    print(json.dumps(report))


def print_tables(candidate: Backtest, baseline: Backtest | None, fired_alerts: Sequence[FiredAlert]) -> None:
    """Print `fired_alerts` and the reports of `candidate` and of `baseline`, if any, as tables."""
    # Disable markup, so that "[red]" in customer text is printed literally.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 120
    reports = candidate.build_reports()
    if fired_alerts:
        table = _create_table(["conversation", "rule", "turns", "last turn text"], first_numeric_column=4)
        for alert, text in fired_alerts:
            cells = alert.conversation_id, alert.rule, " ".join(alert.turn_ids), " ".join(text.split())[:200]
            table.add_row(*map(escape_control_characters, cells))
        console.print(
            f"Alerts: the first {len(fired_alerts):,} of {sum(report.alerts for report in reports):,}", table
        )
    console.print(f"Conversations: {candidate.conversation_count:,}")
    if candidate.unsupported_turn_count:
        user_turn_total = format_count(candidate.user_turn_count, "user turn")
        console.print(f"Unsupported language: {candidate.unsupported_turn_count:,} of {user_turn_total}")
    _print_rules(console, reports)
    if baseline:
        console.print("Against:")
        _print_rules(console, baseline.build_reports())
        table = _create_table(["rule", "conversations gained", "conversations lost"], first_numeric_column=3)
        for difference in compare_backtests(candidate, baseline):
            table.add_row(
                difference.rule, _format_id_sample(difference.gained), _format_id_sample(difference.lost)
            )
        console.print(table if table.rows else "Both rule sets fire in the same conversations.")


def _print_rules(console: Console, reports: Sequence[RuleReport]) -> None:
    has_labels = any(report.accuracy for report in reports)
    accuracy_columns = ["precision", "recall", "false per 1,000"] if has_labels else []
    table = _create_table(
        ["rule", "alerts", "per 1,000", "conversations", *accuracy_columns], first_numeric_column=1
    )
    for report in reports:
        row = [
            report.rule,
            f"{report.alerts:,}",
            f"{report.alerts_per_1000:,.1f}",
            f"{report.conversations:,}",
        ]
        if accuracy := report.accuracy:
            row.append(_format_ratio(accuracy.precision, accuracy.right, accuracy.right + accuracy.false))
            row.append(_format_ratio(accuracy.recall, accuracy.right, accuracy.right + accuracy.missed))
            row.append(f"{accuracy.false_per_1000:.1f}")
        table.add_row(*row)
    console.print(table)
    for report in reports:
        if report.forecast and report.forecast.negative_after_alert is not None:
            console.print(
                f"{report.rule}: the user's next turn was negative after"
                f" {report.forecast.negative_after_alert:.1%} of {report.forecast.alerts:,} alerts,"
                f" and after {report.forecast.base_rate:.1%} of all replies."
            )


def _create_table(columns: Sequence[str], first_numeric_column: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(columns):
        table.add_column(name, justify="right" if index >= first_numeric_column else "left", overflow="fold")
    return table


def _format_ratio(ratio: float | None, numerator: int, denominator: int) -> str:
    return "–" if ratio is None else f"{ratio:.2f} ({numerator}/{denominator})"


def _format_id_sample(ids: Sequence[str]) -> str:
    suffix = ", …" if len(ids) > _MAX_EXAMPLE_IDS else ""
    return (
        escape_control_characters(f"{len(ids):,}: {', '.join(ids[:_MAX_EXAMPLE_IDS])}{suffix}")
        if ids
        else "0"
    )
