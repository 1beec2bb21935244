"""The commands for the user's own conversations: `sample`, `compare` and `finetune`."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from emowatch.console import options
from emowatch.console.error_handling import exit_on_setup_error, load_settings, print_warning
from emowatch.console.progress import show_progress_bar
from emowatch.model.manifest import FLAG_HEADS, Manifest, get_default_model_directory
from emowatch_trainer.cli.options import CorporaDirectory, JsonOutput, RecipeOverrides
from emowatch_trainer.errors import TrainerError

_SAMPLING_RETENTION_SECONDS = 365 * 86400


def write_sample_sheet(
    input_paths: options.Files,
    output_path: Annotated[
        Path, typer.Option("--out", help="The workbook to write. It must not exist.")
    ] = Path("labels.xlsx"),
    random_count: Annotated[
        int, typer.Option("--random", min=0, help="Turns sampled uniformly, for evaluation and training.")
    ] = 400,
    uncertain_count: Annotated[
        int, typer.Option("--uncertain", min=0, help="Turns on which the model is uncertain, for training.")
    ] = 100,
    previous_sheets: Annotated[
        list[Path] | None,
        typer.Option("--skip", exists=True, help="An earlier sheet, whose turns are skipped. Repeatable."),
    ] = None,
    model_directory: Annotated[
        Path | None, typer.Option("--model", help="A model directory. Default: the shipped model.")
    ] = None,
    seed: Annotated[int, typer.Option("--seed", help="The same seed samples the same turns.")] = 0,
    source_name: options.Format = "native",
    sources_path: options.SourcesFile = None,
    field_mappings: options.Map = None,
    filter_expression: options.Filter = None,
    speaker_aliases: options.Speaker = None,
    encoding: options.Encoding = None,
    date_order: options.Dates = None,
) -> None:
    """Write turns to label, redacted and with their context, to a spreadsheet."""
    from emowatch_trainer.corpora import spreadsheet
    from emowatch_trainer.sampling import sample_turns

    spreadsheet.check_output_path(output_path)
    previous_rows = [row for path in previous_sheets or () for row in spreadsheet.read_rows(path)]
    # Sheets are shared between people, so they are redacted even if `EMOWATCH_REDACT` is false.
    settings = load_settings(model=model_directory, sources=sources_path, redact=True)
    # The context is read from the store after scoring, so no conversation may expire before then.
    settings = settings.model_copy(update={"rules": None, "retention": _SAMPLING_RETENTION_SECONDS})
    with exit_on_setup_error():
        scorer = options.build_file_scorer(
            settings,
            source_name,
            field_mappings=field_mappings,
            filter_expression=filter_expression,
            speaker_aliases=speaker_aliases,
            encoding=encoding,
            date_order=date_order,
        )
        with scorer.monitor as monitor, show_progress_bar(input_paths) as on_progress:
            results = scorer.score_files(input_paths, on_progress)
            rows = sample_turns(results, monitor, random_count, uncertain_count, seed, previous_rows)
    if not rows:
        raise TrainerError(f"there is no user turn to label, so {output_path} was not written")
    spreadsheet.write_sheet(output_path, rows)
    counts = Counter(row.picked for row in rows)
    print(
        f"{output_path} has {counts['random']:,} random and {counts['uncertain']:,} uncertain turns. "
        "Fill in its `label` column; its second tab has the instructions."
    )
    raise typer.Exit(1 if scorer.error_count else 0)


def compare_models(
    model_paths: Annotated[
        list[Path],
        typer.Argument(
            exists=True,
            metavar="[FIRST] SECOND",
            help="Model directories, runs, or files from `emowatch analyze --json`. "
            "By default, the first is the shipped model.",
        ),
    ],
    corpus_names: Annotated[
        list[str], typer.Option("--on", help="A sheet, a corpus-format file or a corpus. Repeatable.")
    ],
    max_rows: Annotated[
        int, typer.Option("--show", min=0, help="The number of differing turns to list. --json lists all.")
    ] = 20,
    json_output: JsonOutput = False,
    corpora_directory: CorporaDirectory = Path("data"),
) -> None:
    """Evaluate two models on the same turns, and list the turns on which they differ."""
    from emowatch_trainer.corpora import catalogue
    from emowatch_trainer.evaluation.compare import compare_predictions
    from emowatch_trainer.evaluation.markdown_report import format_comparison, format_differences
    from emowatch_trainer.evaluation.predict import predict_turns
    from emowatch_trainer.lineage import get_trained_conversations

    if len(model_paths) > 2:
        raise TrainerError(f"compare takes one or two models, not {len(model_paths)}")
    first_path, second_path = [get_default_model_directory(), *model_paths][-2:]
    corpora = {name: catalogue.load_corpus(name, corpora_directory) for name in corpus_names}
    for name, dialogues in corpora.items():
        comparison = compare_predictions(
            dialogues,
            predict_turns(first_path, dialogues),
            predict_turns(second_path, dialogues),
            get_trained_conversations(first_path, second_path),
        )
        if json_output:
            identifiers = {"first": str(first_path), "second": str(second_path), "corpus": name}
            print(json.dumps(identifiers | comparison))
        else:
            print(f"### {name}: {first_path} (first) and {second_path} (second)\n")
            print(f"{format_comparison(comparison)}\n\n{format_differences(comparison, max_rows)}\n")


def run_finetuning(
    corpus_names: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Sheets, corrections or corpus-format files.")
    ],
    output_directory: Annotated[
        Path, typer.Option("--out", help="The model directory to write. It must be new or empty.")
    ],
    parent_directory: Annotated[
        Path | None,
        typer.Option("--from", help="The model directory to start from. Default: the shipped model."),
    ] = None,
    model_name: Annotated[
        str, typer.Option("--name", help="The model's name in events, before its version.")
    ] = "tuned",
    licence: Annotated[
        str,
        typer.Option("--licence", help="The files' licence, for the manifest, such as `own` or 'CC BY 4.0'."),
    ] = "not stated",
    check_corpus_names: Annotated[
        list[str] | None,
        typer.Option("--check", help="Another corpus or file on which to measure forgetting. Repeatable."),
    ] = None,
    overrides: RecipeOverrides = None,
    corpora_directory: CorporaDirectory = Path("data"),
) -> None:
    """Fine-tune a model on your labels and flags, and report its gain and its forgetting."""
    from emowatch_trainer.corpora import catalogue
    from emowatch_trainer.corpora.schema import Dialogue, get_label_set, list_gold_flags, restrict_gold_flags
    from emowatch_trainer.corpora.splits import split_holdout

    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise TrainerError(
            f"{output_directory} exists: specify a new directory, so that you can roll back to its contents"
        )
    parent_directory = parent_directory or get_default_model_directory()
    parent = Manifest.load(parent_directory)
    parent_flags = {flag for head in FLAG_HEADS for flag in parent.heads.get(head, ())}

    def load_annotated_corpus(name: str) -> list[Dialogue]:
        dialogues = catalogue.load_corpus(name, corpora_directory)
        if ignored_flags := [flag for flag in list_gold_flags(dialogues) if flag not in parent_flags]:
            print_warning(f"{name}: ignoring {', '.join(ignored_flags)}, which {parent.id} does not predict")
        return restrict_gold_flags(dialogues, parent_flags)

    split = split_holdout([load_annotated_corpus(name) for name in corpus_names])
    check_corpora = {name: load_annotated_corpus(name) for name in check_corpus_names or ()}
    for dialogues in check_corpora.values():  # Raises for a mismatched label set before training starts.
        get_label_set(dialogues, parent.heads["emotion"])

    from emowatch_trainer.export.model_card import write_model_card
    from emowatch_trainer.export.model_directory import stage_model_directory
    from emowatch_trainer.finetune import finetune_model
    from emowatch_trainer.lineage import get_corpus_lineage

    # `licence` applies only to user-supplied files. A public corpus keeps its own.
    sources = [
        replace(source, licence=licence) if source.credit == catalogue.SUPPLIED_CREDIT else source
        for name in corpus_names
        for source in get_corpus_lineage(name, corpora_directory).sources
    ]
    with stage_model_directory(output_directory) as staging_directory:
        result = finetune_model(
            parent_directory,
            split,
            sources,
            staging_directory,
            model_name,
            check_corpora,
            overrides or (),
            corpora_directory,
        )
        report = result.format_report(parent.id)
        write_model_card(staging_directory, [report])
    print(f"{report}\n\n{result.manifest.id} is in {output_directory}. {result.manifest.licence}.")
