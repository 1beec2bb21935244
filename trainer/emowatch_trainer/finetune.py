"""Fine-tunes a model directory on the user's annotated turns, and measures the gain and the forgetting."""

import tempfile
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from emowatch.model.manifest import FLAG_HEADS, DataSource, Manifest
from emowatch_trainer.corpora import catalogue
from emowatch_trainer.corpora.conversation_ids import compute_digest, get_conversation_id
from emowatch_trainer.corpora.schema import CorpusTurn, Dialogue
from emowatch_trainer.corpora.splits import HoldoutSplit, build_evaluation_set, count_annotated_turns
from emowatch_trainer.corpora.spreadsheet import CONTEXT_TURNS
from emowatch_trainer.evaluation.compare import Comparison, compare_predictions
from emowatch_trainer.evaluation.markdown_report import format_comparison
from emowatch_trainer.evaluation.predict import predict_turns, predict_with_run
from emowatch_trainer.export.model_directory import export_model
from emowatch_trainer.export.restore import restore_run
from emowatch_trainer.lineage import Lineage, get_trained_conversations, write_derived_corpus
from emowatch_trainer.progress import console
from emowatch_trainer.recipe import DataConfig, Recipe, load_recipe
from emowatch_trainer.training.fit import train_recipe

GENERAL_DEV_CORPUS = "written/dev"
"""The corpus on which forgetting is measured. It is part of the package, and no model is trained on it."""

RECIPE_PATH = Path(__file__).with_suffix(".toml")
_MIN_CALIBRATION_LABELS = 30
_MIN_LABELS_TO_DROP_BIAS = 20
_MAX_OVERSAMPLING_PASSES = 2


class FineTuneResult(NamedTuple):
    """A fine-tuned model's manifest, and its comparisons with the parent model."""

    manifest: Manifest
    training_turn_count: int
    holdout_comparison: Comparison | None
    """The comparison on the held-out conversations, or None if there are none."""
    forgetting_comparisons: dict[str, Comparison]
    """The comparisons on general corpora, by corpus name."""

    def format_report(self, parent_id: str) -> str:
        """Return the comparisons with the model `parent_id` as Markdown, without any customer's text."""
        holdout_section = "No conversation was held out."
        if self.holdout_comparison:
            holdout_section = format_comparison(self.holdout_comparison, "before", "after")
        sections = [
            f"Fine-tuned from {parent_id} on {self.training_turn_count:,} labelled turns.",
            f"### Gain, on the held-out conversations\n\n{holdout_section}",
        ]
        for name, comparison in self.forgetting_comparisons.items():
            sections.append(f"### Forgetting, on {Path(name).name if catalogue.is_file(name) else name}")
            sections.append(format_comparison(comparison, "before", "after"))
        return "\n\n".join(sections)


def finetune_model(
    parent_directory: Path,
    split: HoldoutSplit,
    sources: Sequence[DataSource],
    output_directory: Path,
    model_name: str,
    check_corpora: Mapping[str, Sequence[Dialogue]],
    overrides: Sequence[str] = (),
    corpora_directory: Path = Path("data"),
) -> FineTuneResult:
    """Fine-tune the model in `parent_directory` on `split.train`, and export it to `output_directory`.

    The new model is called `model_name`, and its lineage gains `sources`. `overrides` are lines of TOML that
    override finetune.toml. Forgetting is measured on `GENERAL_DEV_CORPUS` and on `check_corpora`. Named
    corpora are read from `corpora_directory`. Return the new manifest and the comparisons with the parent.
    """
    with tempfile.TemporaryDirectory(prefix="emowatch-") as work_directory:
        run_directory = train_from_parent(
            parent_directory, split, sources, Path(work_directory), overrides, corpora_directory
        )
        console.print("Calibrating and exporting")
        parent = Manifest.load(parent_directory)
        bias = _get_emotion_bias(parent, split.train) | _get_flag_bias(parent) | _get_language_bias(parent)
        manifest = export_model(
            run_directory, output_directory, corpora_directory, name=model_name, bias=bias
        )
    console.print("Measuring")

    def compare_with_parent(dialogues: Sequence[Dialogue]) -> Comparison:
        return compare_predictions(
            dialogues,
            predict_turns(parent_directory, dialogues),
            predict_turns(output_directory, dialogues),
            get_trained_conversations(output_directory),
        )

    general_dev = catalogue.load_corpus(GENERAL_DEV_CORPUS, corpora_directory)
    forgetting_corpora = {GENERAL_DEV_CORPUS: general_dev, **check_corpora}
    return FineTuneResult(
        manifest,
        count_annotated_turns(split.train),
        compare_with_parent(split.held_out) if split.held_out else None,
        {name: compare_with_parent(dialogues) for name, dialogues in forgetting_corpora.items()},
    )


def train_from_parent(
    parent_directory: Path,
    split: HoldoutSplit,
    sources: Sequence[DataSource],
    work_directory: Path,
    overrides: Sequence[str],
    corpora_directory: Path,
) -> Path:
    """Train the model in `parent_directory` on `split.train`, and return the finished run's directory.

    The run and the files that it depends on are written to `work_directory`. `sources`, `overrides` and
    `corpora_directory` are as in `finetune_model`.
    """
    parent_recipe = restore_run(parent_directory, work_directory / "parent")
    flag_bias = _get_flag_bias(Manifest.load(parent_directory))
    parent_flags = iter(predict_with_run(work_directory / "parent", split.train, flag_bias).flags)
    dialogues = [[_build_training_turn(turn, next(parent_flags)) for turn in turns] for turns in split.train]
    digests = sorted({compute_digest(get_conversation_id(dialogue)) for dialogue in dialogues})
    lineage = Lineage(sources=[*sources], conversations=digests)
    data: dict[str, Any] = {
        "own": {"corpus": _write_corpus(work_directory / "own.jsonl", dialogues, lineage)}
    }
    if minority_dialogues := _extract_minority_turns(dialogues):
        # If nearly all turns are neutral, always predicting neutral minimizes the error. The other turns are
        # therefore oversampled until the two groups have about equal size.
        turn_count = sum(bool(turn.label or turn.gold_flags) for dialogue in dialogues for turn in dialogue)
        data["emotional"] = {
            "corpus": _write_corpus(work_directory / "emotional.jsonl", minority_dialogues, lineage),
            "passes": min(max(turn_count / len(minority_dialogues) - 2, 0), _MAX_OVERSAMPLING_PASSES),
        }

    # Calibration changes no predicted class and no ranking, so the same turns can still measure those.
    held_out = build_evaluation_set(split.held_out, get_trained_conversations(parent_directory)).dialogues
    label_count = sum(turn.label is not None for dialogue in held_out for turn in dialogue)
    dev_corpora = []
    if label_count:
        dev_corpora.append(
            _write_corpus(work_directory / "held-out.jsonl", held_out, Lineage(sources=[*sources]))
        )
    if label_count < _MIN_CALIBRATION_LABELS:
        dev_corpora.append(GENERAL_DEV_CORPUS)

    base_fields = parent_recipe.model_dump(exclude={"data", "training"}) | {"dev": dev_corpora, "data": data}
    recipe = restrict_replay_languages(load_recipe(RECIPE_PATH, overrides, base_fields), corpora_directory)
    return train_recipe(recipe, corpora_directory, work_directory)


def restrict_replay_languages(recipe: Recipe, corpora_directory: Path) -> Recipe:
    """Return `recipe` with its `written` corpora restricted to `recipe.languages`.

    The passes are scaled so that the number of replayed turns is unchanged. A corpus that has none of those
    languages is not restricted. Named corpora are read from `corpora_directory`.
    """
    data: dict[str, DataConfig] = {}
    for name, config in recipe.data.items():
        data |= _split_by_language(name, config, recipe.languages, corpora_directory)
    return recipe.model_copy(update={"data": data})


def _split_by_language(
    name: str, config: DataConfig, languages: Collection[str], corpora_directory: Path
) -> dict[str, DataConfig]:
    if not (config.passes and config.corpus.startswith("written/")) or catalogue.is_file(config.corpus):
        return {name: config}
    dialogues = catalogue.load_corpus(config.corpus, corpora_directory)
    turn_counts = Counter(turn.tags["language"] for dialogue in dialogues for turn in dialogue)
    retained_count = sum(turn_counts[language] for language in languages)
    if retained_count in (0, turn_counts.total()) or "language" in config.tags:
        return {name: config}
    passes = config.passes * turn_counts.total() / retained_count
    return {
        f"{name}-{language}": config.model_copy(
            update={"passes": passes, "tags": config.tags | {"language": language}}
        )
        for language in languages
        if turn_counts[language]
    }


def _build_training_turn(turn: CorpusTurn, parent_flags: set[str]) -> CorpusTurn:
    """Return `turn` without a gold state, and with `parent_flags` if its own flags are unknown.

    The parent's slot head is thus not trained, even if the files have states. Without `parent_flags`,
    training would assume that a neutral user turn or a system turn has no flag, although a polite request
    for a person is neutral.
    """
    gold_flags: Sequence[str] | None = turn.gold_flags
    if gold_flags is None and parent_flags and (turn.label or turn.speaker == "system"):
        gold_flags = sorted(parent_flags)
    return turn.model_copy(update={"gold_state": None, "gold_flags": gold_flags})


def _extract_minority_turns(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    """Return a dialogue for each turn that has a flag or a label other than neutral.

    Each consists of that turn and its context, whose labels are removed.
    """
    minority_dialogues: list[Dialogue] = []
    for dialogue in dialogues:
        for index, turn in enumerate(dialogue):
            if turn.label not in (None, "neutral") or turn.gold_flags:
                id_field = {"conversation_id": f"#{len(minority_dialogues)}"}
                context = [
                    context_turn.model_copy(update=id_field | {"label": None})
                    for context_turn in dialogue[max(index - CONTEXT_TURNS, 0) : index]
                ]
                minority_dialogues.append([*context, turn.model_copy(update=id_field)])
    return minority_dialogues


def _write_corpus(path: Path, dialogues: Sequence[Dialogue], lineage: Lineage) -> str:
    """Write `dialogues` and `lineage` to `path`, and return the corpus name for a recipe."""
    write_derived_corpus(path, dialogues, lineage)
    return str(path)


def _get_emotion_bias(parent: Manifest, dialogues: Sequence[Dialogue]) -> dict[str, float]:
    """Return the logit bias of `parent` for each emotion that has few labels in `dialogues`.

    An emotion's bias is relative to neutral. For an emotion with enough labels, the labels and their
    oversampling determine the class balance, and the bias would shift it a second time.
    """
    calibration = parent.calibration["emotion"]
    emotion_bias = dict(zip(parent.heads["emotion"], calibration["bias"], strict=True))
    label_counts = Counter(turn.label for dialogue in dialogues for turn in dialogue)
    return {
        emotion: (value - emotion_bias["neutral"]) / calibration["scale"]
        for emotion, value in emotion_bias.items()
        if label_counts[emotion] < _MIN_LABELS_TO_DROP_BIAS
    }


def _get_language_bias(parent: Manifest) -> dict[str, float]:
    """Return the logit bias of `parent` for each language, keyed by `LANGUAGE:EMOTION`."""
    return {
        f"{language}:{emotion}": bias
        for language, emotion_bias in parent.language_bias.items()
        for emotion, bias in emotion_bias.items()
    }


def _get_flag_bias(parent: Manifest) -> dict[str, float]:
    """Return the logit bias of `parent` for each flag, which sets that flag's operating point."""
    return {
        flag: bias
        for head in FLAG_HEADS
        if head in parent.calibration
        for flag, bias in zip(parent.heads[head], parent.calibration[head]["bias"], strict=True)
    }
