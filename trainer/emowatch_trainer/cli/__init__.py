"""The `emowatch-trainer` command. Each subcommand imports its dependencies lazily, to keep `--help` fast."""

import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emowatch.errors import ModelError
from emowatch.model.manifest import get_default_model_directory
from emowatch_trainer.cli import finetune_commands
from emowatch_trainer.cli.options import CorporaDirectory, JsonOutput, RecipeOverrides, RunsDirectory
from emowatch_trainer.errors import TrainerError

_PROJECT_PACKAGES = ("emowatch", "emowatch_trainer")

if TYPE_CHECKING:
    from emowatch_trainer.recipe import Recipe

app = typer.Typer(
    help="Train and evaluate emowatch's models.", no_args_is_help=True, pretty_exceptions_enable=False
)
app.command("sample")(finetune_commands.write_sample_sheet)
app.command("compare")(finetune_commands.compare_models)
app.command("finetune")(finetune_commands.run_finetuning)


@app.command("data")
def prepare_corpora(
    corpus_names: Annotated[
        list[str] | None, typer.Argument(metavar="names", help="The corpora to prepare. Default: all.")
    ] = None,
    local_directory: Annotated[
        Path | None,
        typer.Option(
            "--data", exists=True, help="Use local copies, in a subdirectory for each corpus. Don't download."
        ),
    ] = None,
    corpora_directory: CorporaDirectory = Path("data"),
) -> None:
    """Download the public corpora, and convert them to the corpus format."""
    from emowatch_trainer.corpora import catalogue

    if unknown := set(corpus_names or ()) - catalogue.PUBLIC_CORPORA.keys():
        raise TrainerError(
            f"unknown corpus {min(unknown)!r}: use one of {', '.join(catalogue.PUBLIC_CORPORA)}"
        )
    for name in corpus_names or catalogue.PUBLIC_CORPORA:
        source = catalogue.PUBLIC_CORPORA[name].source
        print(f"{source.name} ({source.credit}). Licence: {source.licence}")
        for split, dialogues in catalogue.prepare_corpus(name, corpora_directory, local_directory).items():
            print(f"  {name}/{split}: {len(dialogues):,} dialogues")


@app.command("fit")
def fit_recipe(
    recipe_path: Annotated[Path, typer.Argument(metavar="recipe", help="A TOML recipe.")],
    resume: Annotated[bool, typer.Option("--resume", help="Resume from the run's last checkpoint.")] = False,
    overrides: RecipeOverrides = None,
    corpora_directory: CorporaDirectory = Path("data"),
    runs_directory: RunsDirectory = Path("runs"),
) -> None:
    """Train a recipe, and print the run's directory."""
    from emowatch_trainer.recipe import load_recipe

    # An invalid recipe is reported before torch is imported, which takes seconds.
    recipe = load_recipe(recipe_path, overrides or ())
    from emowatch_trainer.training.fit import train_recipe

    print(train_recipe(recipe, corpora_directory, runs_directory, resume))


@app.command("augment")
def label_by_vote(
    run_directories: Annotated[
        list[Path],
        typer.Argument(metavar="voters", help="Finished runs, such as one recipe's with several seeds."),
    ],
    corpus_names: Annotated[
        list[str], typer.Option("--on", help="An unlabelled corpus, such as unlabelled/sgd. Repeatable.")
    ],
    emotion_list: Annotated[
        str, typer.Option("--emotions", help="The emotions to label, separated by commas.")
    ] = "fearful,apologetic,excited",
    threshold: Annotated[
        float, typer.Option("--threshold", min=0.51, max=1, help="The minimum fraction of the votes.")
    ] = 0.7,
    max_turns: Annotated[
        int, typer.Option("--cap", min=1, help="The maximum number of turns for each emotion.")
    ] = 1000,
    any_domain: Annotated[
        bool, typer.Option("--any-domain", help="Include dialogues outside EmoWOZ's domains.")
    ] = False,
    corpora_directory: CorporaDirectory = Path("data"),
) -> None:
    """Label rare emotions in unlabelled dialogues by vote. The result is the corpus unlabelled/voted."""
    from emowatch_trainer.training.pseudo_labels import write_voted_corpus

    emotions = emotion_list.split(",")
    dialogues = write_voted_corpus(
        run_directories,
        corpus_names,
        corpora_directory,
        emotions=emotions,
        threshold=threshold,
        max_per_emotion=max_turns,
        any_domain=any_domain,
    )
    for emotion in emotions:
        print(f"{emotion}: {sum(turn.label == emotion for dialogue in dialogues for turn in dialogue)} turns")


@app.command("evaluate")
def evaluate_models(
    model_paths: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True,
            metavar="models",
            help="Model directories, runs, or files from `emowatch analyze --json`. For several, the mean is "
            "reported too. Default: the shipped model.",
        ),
    ] = None,
    corpus_names: Annotated[
        list[str] | None,
        typer.Option(
            "--on", help="A corpus (emowoz/dev by default), a corpus-format file or a sheet. Repeatable."
        ),
    ] = None,
    json_output: JsonOutput = False,
    plot_path: Annotated[
        Path | None, typer.Option("--picture", help="Plot the first corpus's confusion matrix to this file.")
    ] = None,
    corpora_directory: CorporaDirectory = Path("data"),
) -> None:
    """Evaluate models on labelled conversations."""
    from emowatch_trainer.corpora import catalogue
    from emowatch_trainer.evaluation.evaluate import average_reports, evaluate_predictions
    from emowatch_trainer.evaluation.markdown_report import format_report, plot_confusion_matrix
    from emowatch_trainer.evaluation.predict import predict_turns
    from emowatch_trainer.lineage import get_trained_conversations

    model_paths = model_paths or [get_default_model_directory()]
    trained_digests = get_trained_conversations(*model_paths)
    for corpus_name in corpus_names or ["emowoz/dev"]:
        dialogues = catalogue.load_corpus(corpus_name, corpora_directory)
        reports = {
            str(path): evaluate_predictions(dialogues, predict_turns(path, dialogues), trained_digests)
            for path in model_paths
        }
        mean_report = average_reports(list(reports.values()))
        if len(reports) > 1:
            reports[f"the mean of {len(reports)}"] = mean_report
        for model_name, report in reports.items():
            if json_output:
                print(json.dumps({"model": model_name, "corpus": corpus_name} | report))
            else:
                print(f"### {corpus_name}: {model_name}\n\n{format_report(report)}\n")
        if plot_path and "emotions" in mean_report:
            plot_confusion_matrix(mean_report["emotions"], corpus_name, plot_path)
            plot_path = None
    if plot_path:
        raise TrainerError(
            f"there is no confusion matrix to plot to {plot_path}: "
            "no corpus has one emotion on each labelled turn"
        )


@app.command("export")
def export_run(
    run_directory: Annotated[Path, typer.Argument(metavar="run", help="A finished run.")],
    output_directory: Annotated[Path, typer.Argument(metavar="out", help="The model directory to write.")],
    int8: Annotated[bool, typer.Option("--int8/--float", help="The data type of the weights.")] = True,
    model_name: Annotated[
        str | None, typer.Option("--name", help="The model's name in events. Default: the recipe's name.")
    ] = None,
    bias_arguments: Annotated[
        list[str] | None,
        typer.Option(
            "--bias",
            help="Add to the logit of an emotion or a flag, as in dissatisfied=0.5. For some languages only: "
            "de,pt:dissatisfied=-0.5. Repeatable.",
        ),
    ] = None,
    report_corpus_names: Annotated[
        list[str] | None,
        typer.Option(
            "--report", help="A corpus to evaluate for the model card. Repeatable. Default: the recipe's dev."
        ),
    ] = None,
    note: Annotated[str | None, typer.Option("--note", help="A note on the model card's metrics.")] = None,
    corpora_directory: CorporaDirectory = Path("data"),
) -> None:
    """Calibrate a run on its dev sets, and write it as a model directory with a model card."""
    from emowatch_trainer.corpora import catalogue
    from emowatch_trainer.evaluation.evaluate import evaluate_predictions
    from emowatch_trainer.evaluation.markdown_report import format_report
    from emowatch_trainer.evaluation.predict import predict_turns
    from emowatch_trainer.export.model_card import write_model_card
    from emowatch_trainer.export.model_directory import export_model, stage_model_directory
    from emowatch_trainer.lineage import get_trained_conversations
    from emowatch_trainer.runs import load_run_recipe

    recipe = load_run_recipe(run_directory)
    bias = dict(item for argument in bias_arguments or () for item in _parse_bias(argument, recipe).items())
    report_corpora = {
        name: catalogue.load_corpus(name, corpora_directory) for name in report_corpus_names or recipe.dev
    }
    with stage_model_directory(output_directory) as staging_directory:
        manifest = export_model(run_directory, staging_directory, corpora_directory, int8, model_name, bias)
        trained_digests = get_trained_conversations(staging_directory)
        sections = []
        for name, dialogues in report_corpora.items():
            predictions = predict_turns(staging_directory, dialogues)
            report = evaluate_predictions(dialogues, predictions, trained_digests)
            sections.append(f"### {name}\n\n{format_report(report)}")
        write_model_card(staging_directory, sections, note)
    print(f"{manifest.id} is in {output_directory}. {manifest.licence}.")


def _parse_bias(argument: str, recipe: "Recipe") -> dict[str, float]:
    """Return the `--bias` in `argument`, keyed by an output's name or by `LANGUAGE:EMOTION`."""
    match = re.fullmatch(r"(?:([a-z,]+):)?(\w+)=([-+]?\d*\.?\d+)", argument)
    if not match or match[2] not in [*recipe.labels.names, *([] if match[1] else recipe.model.flags)]:
        raise TrainerError(
            f"--bias takes an emotion or a flag and a number, as in dissatisfied=0.5, not {argument!r}"
        )
    if not match[1]:
        return {match[2]: float(match[3])}
    languages = match[1].split(",")
    if unknown := set(languages) - set(recipe.languages):
        raise TrainerError(f"--bias names the language {min(unknown)!r}; expected one of {recipe.languages}")
    return {f"{language}:{match[2]}": float(match[3]) for language in languages}


def main() -> None:
    """Run the command line. An expected error exits with its message, without a traceback."""
    try:
        app()
    except (TrainerError, ModelError, OSError) as error:
        sys.exit(f"emowatch-trainer: {error}")
    except ModuleNotFoundError as error:
        # A missing module of this project is a bug, which installing the extra would not fix.
        if (error.name or "").partition(".")[0] in _PROJECT_PACKAGES:
            raise
        sys.exit(f"emowatch-trainer: {error}. Install emowatch with its `train` extra.")
