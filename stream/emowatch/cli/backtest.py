"""The `emowatch backtest` command, which evaluates alert rules on past conversations."""

from pathlib import Path
from typing import Annotated

import typer

from emowatch.cli.analyze import Model
from emowatch.console import options
from emowatch.console.error_handling import exit_on_setup_error, load_settings, print_warning
from emowatch.console.progress import show_progress_bar

_BUILTIN_RULES = Path("builtin")


def run_backtest(
    files: options.Files,
    rules: Annotated[
        Path | None, typer.Option(help="The rules file to evaluate. Default: the configured rules.")
    ] = None,
    baseline_rules: Annotated[
        Path | None, typer.Option("--against", help="The baseline rules: a file, or `builtin`.")
    ] = None,
    max_listed_alerts: Annotated[
        int, typer.Option("--show", min=0, help="The maximum number of alerts to list.")
    ] = 20,
    as_json: Annotated[
        bool, typer.Option("--json", help="Write the report, with every alert, as JSON.")
    ] = False,
    model: Model = None,
    source_name: options.Format = "native",
    sources: options.SourcesFile = None,
    field_mappings: options.Map = None,
    filter_expression: options.Filter = None,
    tag_mappings: options.Tag = None,
    speaker_aliases: options.Speaker = None,
    encoding: options.Encoding = None,
    date_order: options.Dates = None,
) -> None:
    """Report which alerts the rules would have fired on past conversations, and their accuracy."""
    from emowatch.cli.backtest_report import FiredAlert, print_json, print_tables
    from emowatch.offline.backtest import Backtest
    from emowatch.rules.loader import RuleSet

    settings = load_settings(rules=rules, model=model, sources=sources)
    rule_paths = [
        settings.rules,
        *([None if baseline_rules == _BUILTIN_RULES else baseline_rules] if baseline_rules else []),
    ]
    fired_alerts: list[FiredAlert] = []
    with exit_on_setup_error():
        rule_sets = [RuleSet(path) for path in rule_paths]
        scorer = options.build_file_scorer(
            settings,
            source_name,
            field_mappings=field_mappings,
            filter_expression=filter_expression,
            tag_mappings=tag_mappings,
            speaker_aliases=speaker_aliases,
            encoding=encoding,
            date_order=date_order,
            backtesting=True,
        )
        with scorer.monitor, show_progress_bar(files) as on_progress:
            manifest = scorer.monitor.engine.manifest
            for rule_set in rule_sets:
                rule_set.validate_against_model(manifest)
            candidate, *baselines = [
                Backtest(rule_set.select_rules(manifest), manifest) for rule_set in rule_sets
            ]

            def end_conversation(conversation_id: str) -> None:
                for backtest in (candidate, *baselines):
                    backtest.end_conversation(conversation_id)

            for rule_input, label, ends in scorer.iter_rule_inputs(files, on_progress, end_conversation):
                for alert in candidate.add_turn(rule_input, label, ends=ends):
                    if as_json or len(fired_alerts) < max_listed_alerts:
                        fired_alerts.append(FiredAlert(alert, rule_input.text))
                for baseline in baselines:
                    baseline.add_turn(rule_input, label, ends=ends)
    if unknown_labels := candidate.unknown_labels:
        names = ", ".join(name[:40] for name, _ in unknown_labels.most_common(5))
        print_warning(
            f"{unknown_labels.total():,} turns are unlabelled, because the model has no such label: {names}"
        )
    (print_json if as_json else print_tables)(candidate, baselines[0] if baselines else None, fired_alerts)
    raise typer.Exit(1 if scorer.error_count else 0)
