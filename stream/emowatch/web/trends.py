"""Aggregates daily counts into period comparisons and CSV exports. It does no I/O."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from emowatch.monitor.trend_counts import UNSUPPORTED_LANGUAGE_MEASURE
from emowatch.stores.interfaces import SECONDS_PER_DAY, DailyCounts
from emowatch.text import escape_csv_formulas
from emowatch.web import responses
from emowatch.web.conversation_view import to_utc_datetime


def get_comparison_days(now: float, period_days: int) -> range:
    """Return the day numbers of two consecutive periods of `period_days`, ending with the day of `now`."""
    tomorrow = int(now // SECONDS_PER_DAY) + 1
    return range(tomorrow - 2 * period_days, tomorrow)


def build_trends(
    days: range, counts: Sequence[DailyCounts], tag_value_counts: Sequence[DailyCounts], tags: list[str]
) -> responses.Trends:
    """Return the trends that compare the second half of `days` with the first.

    The totals, the daily statistics and `by_rule` come from `counts`, and `by_value` comes from
    `tag_value_counts`. `tags` is copied to the response.
    """
    current_start = days[len(days) // 2]

    def compare_periods(
        name: str, rows: Sequence[DailyCounts], rule: str | None = None
    ) -> responses.PeriodComparison:
        current = _compute_statistics((row.amounts for row in rows if row.day >= current_start), rule)
        previous = _compute_statistics((row.amounts for row in rows if row.day < current_start), rule)
        return responses.PeriodComparison(name, current, previous)

    rows_by_value: defaultdict[str, list[DailyCounts]] = defaultdict(list)
    for row in tag_value_counts:
        rows_by_value[row.value].append(row)
    rules = {
        measure.removeprefix("alerts:")
        for row in counts
        for measure in row.amounts
        if measure.startswith("alerts:")
    }
    amounts_by_day = {row.day: row.amounts for row in counts}
    totals = compare_periods("", counts)
    return responses.Trends(
        current=totals.current,
        previous=totals.previous,
        days=[
            responses.DailyStatistics(_to_date(day), _compute_statistics([amounts_by_day.get(day, {})]))
            for day in days
        ],
        by_rule=sorted(
            (compare_periods(rule, counts, rule) for rule in sorted(rules)),
            key=lambda comparison: -comparison.current.alerts,
        ),
        by_value=sorted(
            (compare_periods(value, rows) for value, rows in rows_by_value.items()),
            key=lambda comparison: -comparison.current.user_turns,
        ),
        tags=tags,
    )


def format_csv(counts: Sequence[DailyCounts], labels: Iterable[str]) -> str:
    """Return CSV with one row for each of `counts`. Each of `labels` has a column even if it never occurs."""
    rows = [(row, _compute_statistics([row.amounts])) for row in counts]
    emotions = list(
        dict.fromkeys([*labels, *(name for _, statistics in rows for name in statistics.emotions)])
    )
    output = io.StringIO()
    # Quoting stops a spreadsheet that splits at semicolons from starting a cell inside a value.
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    columns = ("alerts", "false_alerts", "acknowledged", "seconds_to_acknowledge", "unsupported_language")
    writer.writerow(["date", "tag", "value", "user_turns", *map(_sanitize_cell, emotions), *columns])
    for row, statistics in rows:
        writer.writerow(
            [_to_date(row.day), _sanitize_cell(row.tag), _sanitize_cell(row.value), statistics.user_turns]
            + [statistics.emotions.get(name, 0) for name in emotions]
            + [getattr(statistics, column) for column in columns]
        )
    return output.getvalue()


def _sanitize_cell(cell: str) -> str:
    """Return `cell` without terminal control characters, and with spreadsheet formulas escaped."""
    return escape_csv_formulas("".join(character if character.isprintable() else " " for character in cell))


def _to_date(day: int) -> date:
    return to_utc_datetime(day * SECONDS_PER_DAY).date()


def _compute_statistics(
    daily_amounts: Iterable[Mapping[str, int]], rule: str | None = None
) -> responses.PeriodStatistics:
    """Sum `daily_amounts`. If `rule` is set, the alert measures include only that rule."""
    alert_sums: Counter[str] = Counter()
    emotion_counts: Counter[str] = Counter()
    unsupported_count = 0
    for amounts in daily_amounts:
        for measure, amount in amounts.items():
            prefix, _, name = measure.partition(":")
            if prefix == "emotion":
                emotion_counts[name] += amount
            elif measure == UNSUPPORTED_LANGUAGE_MEASURE:
                unsupported_count += amount
            elif rule in (None, name):
                alert_sums[prefix] += amount
    acknowledged_count = alert_sums["acknowledged"]
    mean_wait_seconds = round(alert_sums["waited"] / acknowledged_count, 1) if acknowledged_count else None
    return responses.PeriodStatistics(
        user_turns=emotion_counts.total(),
        unsupported_language=unsupported_count,
        emotions=dict(emotion_counts),
        alerts=alert_sums["alerts"],
        false_alerts=alert_sums["false"],
        acknowledged=acknowledged_count,
        seconds_to_acknowledge=mean_wait_seconds,
    )
