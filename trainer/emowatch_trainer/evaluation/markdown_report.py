"""Formats evaluation reports and comparisons as Markdown, and plots the confusion matrix."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from emowatch.text import escape_control_characters, format_count
from emowatch_trainer.evaluation.compare import KIND_METRIC_PREFIX, Comparison, get_verdict
from emowatch_trainer.evaluation.evaluate import Report
from emowatch_trainer.labels import EMOWOZ_NAMES

_MAX_CELL_CHARACTERS = 120
_FORECAST_ROW_NAMES = {"last_turn_upset": "the user's last turn was upset"}
_LANGUAGE_COLUMNS = {
    "labelled turns": ("accuracy", "turns", ",.0f"),
    "accuracy": ("accuracy", "share", ".1%"),
    "abuse F1": ("abuse", "f1", ".3f"),
    "upset ROC AUC": ("upset", "roc_auc", ".3f"),
    "calm called upset": ("upset", "calm_called_upset", ".1%"),
    "unsupported turns": ("unsupported_language", "turns", ",.0f"),
}
"""By column title: the report section, the key in that section, and the number format."""


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of `header` and `rows`. Cells are not escaped."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def format_report(report: Report) -> str:
    """Return `report`, a result of `evaluate_predictions`, as Markdown."""
    paragraphs = [_format_accuracy(report["accuracy"])] if "accuracy" in report else []
    paragraphs += _format_excluded_counts(report.get("set_aside", {}), has_estimate=bool(paragraphs))
    if unsupported := report.get("unsupported_language"):
        paragraphs.append(
            f"Unsupported language: {unsupported['turns']:,.0f} of {unsupported['user_turns']:,.0f} user "
            "turns got no emotion. No metric counts them."
        )
    paragraphs += [
        f"The model is correct on {counts['right']:,.0f} of {counts['turns']:,.0f} {_escape_cell(method)} "
        "turns that it wasn't trained on. They were selected for being difficult, so this is not an estimate."
        for method, counts in report.get("picked", {}).items()
    ]
    if emotions := report.get("emotions"):
        paragraphs += _format_emotions(emotions)
    elif "accuracy" in report:
        paragraphs.append(
            "No F1 by emotion: that needs one emotion on each labelled turn, and neutral turns too."
        )
    if abuse := report.get("abuse"):
        paragraphs.append(
            f"Abuse: F1 {abuse['f1']:.3f}, precision {abuse['precision']:.3f}, recall {abuse['recall']:.3f}; "
            f"{abuse['others_called_abusive']:.2%} of the other turns are called abusive."
        )
    if upset_metrics := report.get("upset"):
        paragraphs.append(
            f"Upset turns: ROC AUC {upset_metrics['roc_auc']:.3f}, F1 {upset_metrics['f1']:.3f}, "
            f"recall {upset_metrics['recall']:.3f}; "
            f"{upset_metrics['calm_called_upset']:.1%} of the calm turns are called upset."
        )
    # With one language, its metrics would repeat the overall ones.
    languages = report["languages"] if len(report.get("languages", ())) > 1 else {}
    if languages:
        paragraphs.append(_format_languages(languages))
    if flags := report.get("flags"):
        paragraphs.append(_format_flags(flags, languages))
    if kinds := report.get("kinds"):
        rows = ([_escape_cell(kind), f"{accuracy:.1%}"] for kind, accuracy in kinds.items())
        paragraphs.append(format_table(["kind", "accuracy"], rows))
    if slots := report.get("slots"):
        paragraphs.append(f"Filled slots: F1 {slots['f1']:.3f}.")
    if forecast := report.get("forecast"):
        paragraphs.append(_format_forecast(forecast))
    return "\n\n".join(paragraphs) or "No turn has a label."


def format_comparison(comparison: Comparison, first_name: str = "first", second_name: str = "second") -> str:
    """Return the metrics of `comparison` as Markdown, with the columns `first_name` and `second_name`.

    The accuracy on a value of the tag `kind` is shown only if its interval excludes 0.
    """
    rows = [
        [
            _escape_cell(name),
            f"{100 * metric['first']:.1f}",
            f"{100 * metric['second']:.1f}",
            f"{100 * (metric['second'] - metric['first']):+.1f}",
            "{:+.1f} to {:+.1f}".format(*np.multiply(100, metric["interval"])) if metric["interval"] else "",
            get_verdict(metric),
        ]
        for name, metric in comparison["measures"].items()
        if not name.startswith(KIND_METRIC_PREFIX) or get_verdict(metric) in ("better", "worse")
    ]
    header = ["%", first_name, second_name, "change", "95% interval", f"{second_name} is"]
    paragraphs = [format_table(header, rows)] if rows else []
    if comparison["turns"]:
        paragraphs.append(
            f"On {format_count(comparison['turns'], 'turn')} of "
            f"{format_count(comparison['conversations'], 'conversation')}. "
            f"Always answering neutral has an accuracy of {100 * comparison['always_neutral']:.1f}."
        )
    paragraphs += _format_excluded_counts(comparison["set_aside"], has_estimate=bool(rows))
    if (unsupported := comparison["unsupported_language"])["turns"]:
        paragraphs.append(
            f"Unsupported language: {format_count(unsupported['turns'], 'user turn')} got no emotion from "
            f"at least one model ({first_name}: {unsupported['first']:,}; {second_name}: "
            f"{unsupported['second']:,}). No metric of either model counts them."
        )
    return "\n\n".join(paragraphs) or "No turn has a label."


def format_differences(comparison: Comparison, max_rows: int) -> str:
    """Return the counts of the disagreements in `comparison`, and a table of up to `max_rows` of them."""
    turns = comparison["differences"]
    by_model = {model: [turn for turn in turns if turn["right"] == model] for model in ("first", "second")}
    summary = (
        f"They differ on {format_count(len(turns), 'turn')}. Only the first is correct on "
        f"{len(by_model['first']):,}, and only the second on {len(by_model['second']):,}."
    )
    # Interleaving keeps a truncated table balanced between the models.
    ordered_turns = [turn for pair in zip_longest(*by_model.values()) for turn in pair if turn]
    ordered_turns += [turn for turn in turns if turn["right"] not in by_model]
    columns = ["conversation", "label", "first", "second", "text"]
    rows = [[_escape_cell(turn[column] or "") for column in columns] for turn in ordered_turns[:max_rows]]
    return f"{summary}\n\n{format_table(columns, rows)}" if rows else summary


def plot_confusion_matrix(emotions: Report, title: str, output_path: Path) -> None:
    """Plot the confusion matrix of the report section `emotions` under `title`, to `output_path`."""
    from matplotlib.figure import Figure

    counts, names = emotions["confusion"], list(emotions["classes"])
    row_fractions = np.divide(counts, np.maximum(np.sum(counts, 1, keepdims=True), 1))
    figure = Figure(figsize=(6, 5.4), layout="constrained")
    axes = figure.subplots()
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), fraction in np.ndenumerate(row_fractions):
        colour = "white" if fraction > 0.5 else "black"
        axes.text(column, row, f"{counts[row][column]:.0f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(title=title, xlabel="predicted", ylabel="true (shade: fraction of the row)")
    figure.savefig(output_path, dpi=120)


def _escape_cell(text: str) -> str:
    """Return `text` truncated, with terminal control characters and Markdown syntax escaped."""
    truncated = text if len(text) <= _MAX_CELL_CHARACTERS else f"{text[:_MAX_CELL_CHARACTERS]}…"
    return re.sub(r"[\\|<\[`]", r"\\\g<0>", escape_control_characters(truncated))


def _format_accuracy(accuracy: Report) -> str:
    interval = ""
    if "interval" in accuracy:
        interval = " (95% interval {:.1%} to {:.1%})".format(*accuracy["interval"])
    return (
        f"Accuracy {accuracy['share']:.1%}{interval} on {accuracy['turns']:,.0f} turns. "
        f"Always answering neutral gives {accuracy['always_neutral']:.1%}."
    )


def _format_excluded_counts(counts: Mapping[str, float], has_estimate: bool) -> list[str]:
    if not counts:
        return []
    reasons = ", ".join(f"{count:,.0f} {_escape_cell(reason)}" for reason, count in counts.items())
    hint = "" if has_estimate else " An estimate needs new random turns: run `emowatch-trainer sample`."
    return [f"Excluded turns: {reasons}.{hint}"]


def _format_emotions(emotions: Report) -> list[str]:
    def format_cells(values: Report, prefix: str = "") -> list[str]:
        percentages = (f"{100 * values[prefix + metric]:.1f}" for metric in ("f1", "precision", "recall"))
        return [*percentages, f"{values[prefix + 'aed']:.3f}"]

    averages = ("macro", "weighted")
    rows = [
        [name, f"{values['turns']:,.0f}", *format_cells(values)]
        for name, values in emotions["classes"].items()
    ]
    rows += [[f"**{average}**", "", *format_cells(emotions, f"{average}_")] for average in averages]
    if len(emotions["sources"]) > 1:
        rows += [
            [f"{average}, {source} only", "", *format_cells(values, f"{average}_")]
            for source, values in emotions["sources"].items()
            for average in averages
        ]
    intervals = [
        "{} F1 {:.1f} to {:.1f}".format(average, *np.multiply(100, emotions["intervals"][f"{average}_f1"]))
        for average in averages
    ]
    return [
        format_table(["emotion", "turns", "F1", "precision", "recall", "AED"], rows),
        f"Averages {'exclude' if list(emotions['classes']) == EMOWOZ_NAMES else 'include'} neutral. "
        f"95% bootstrap intervals: {', '.join(intervals)}. "
        f"Calibration error {emotions['calibration_error']:.3f}.",
    ]


def _format_languages(languages: Mapping[str, Report]) -> str:
    def format_row(language: str, report: Report) -> list[str]:
        cells = (
            format(report[section][key], number_format) if section in report else ""
            for section, key, number_format in _LANGUAGE_COLUMNS.values()
        )
        return [_escape_cell(language), *cells]

    return format_table(["language", *_LANGUAGE_COLUMNS], (format_row(*item) for item in languages.items()))


def _format_flags(flags: Mapping[str, Report], languages: Mapping[str, Report]) -> str:
    def format_row(name: str, values: Report) -> list[str]:
        counts = (f"{values[key]:,.0f}" for key in ("turns", "other_turns"))
        return [name, *counts, *(f"{values[key]:.3f}" for key in ("precision", "recall", "f1"))]

    rows = []
    for flag, values in flags.items():
        rows.append(format_row(flag, values))
        rows += [
            format_row(f"{flag}, {_escape_cell(language)} only", report["flags"][flag])
            for language, report in languages.items()
            if flag in report.get("flags", ())
        ]
    return format_table(["flag", "turns with it", "turns without it", "precision", "recall", "F1"], rows)


def _format_forecast(forecast: Mapping[str, Report]) -> str:
    rows = (
        [_FORECAST_ROW_NAMES.get(name, name), *(f"{value:.3f}" for value in values.values())]
        for name, values in forecast.items()
    )
    header = ["forecast", "average precision", "ROC AUC", "F1, dissatisfied", "F1, satisfied"]
    return format_table(header, rows)
