"""Restores a run from a model directory, without any download, so that training can continue from it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast
from transformers.utils.logging import disable_progress_bar

from emowatch.model.manifest import GRAPH_FILE, TOKENIZER_FILE, Manifest
from emowatch_trainer import models
from emowatch_trainer.errors import TrainerError, format_validation_error
from emowatch_trainer.export.weights import load_float_weights
from emowatch_trainer.lineage import LINEAGE_FILE, Lineage
from emowatch_trainer.recipe import Recipe
from emowatch_trainer.runs import RECIPE_FILE, TrainingRun

ARCHITECTURE_FILE = "blueprint.json"
# These recipe keys describe the training, not the architecture, and may contain local paths.
_TRAINING_KEYS = {"name", "seed", "start", "encoder", "training", "data", "dev", "distil"}
# These are written with their default values too, because a later release may change the defaults.
_ARCHITECTURE_KEYS = {"label_set", "languages", "model", "loss"}


class ArchitectureConfig(BaseModel):
    """The configuration that restoring a model needs in addition to its graph and its manifest."""

    format: Literal[1] = 1
    recipe: dict[str, Any]
    encoder: dict[str, Any]
    """The encoder's Transformers configuration."""
    special_tokens: dict[str, Any]


def write_architecture_config(run: TrainingRun, model_directory: Path) -> None:
    """Write the `ArchitectureConfig` of `run` to `model_directory`."""
    config = ArchitectureConfig(
        recipe=run.recipe.model_dump(mode="json", exclude=_TRAINING_KEYS, exclude_defaults=True)
        | run.recipe.model_dump(mode="json", include=_ARCHITECTURE_KEYS),
        encoder=run.model.encoder.config.to_diff_dict(),
        special_tokens=run.tokenizer.special_tokens_map,
    )
    (model_directory / ARCHITECTURE_FILE).write_text(
        config.model_dump_json(indent=2) + "\n", encoding="utf-8"
    )


def read_architecture_config(model_directory: Path) -> ArchitectureConfig:
    """Return the `ArchitectureConfig` in `model_directory`.

    Raises:
        TrainerError: The file is missing or invalid.
    """
    path = model_directory / ARCHITECTURE_FILE
    try:
        return ArchitectureConfig.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise TrainerError(f"{model_directory} has no {ARCHITECTURE_FILE}: export its run again") from None
    except ValidationError as error:
        raise TrainerError(f"{path} is invalid: {format_validation_error(error)}") from error


def restore_run(model_directory: Path, run_directory: Path) -> Recipe:
    """Write the model in `model_directory` to the new `run_directory` as a run, and return its recipe.

    The recipe's `data` is a placeholder.

    Raises:
        TrainerError: `ARCHITECTURE_FILE` is missing or invalid, or does not match the graph.
    """
    manifest, config = Manifest.load(model_directory), read_architecture_config(model_directory)
    training_fields = {
        "name": run_directory.name,
        "encoder": {"name": str(run_directory / "encoder")},
        "data": {"unknown": {"corpus": "", "passes": 0}},
    }
    recipe = Recipe.model_validate(config.recipe | training_fields)
    encoder = AutoModel.from_config(AutoConfig.for_model(**config.encoder))  # type: ignore[no-untyped-call]
    tokenizer = PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_file=str(model_directory / TOKENIZER_FILE), **config.special_tokens
    )
    model = models.build_model(recipe, encoder, tokenizer, manifest.heads.get("slots", []))
    try:
        weights = load_float_weights(model_directory / GRAPH_FILE)
        missing, unexpected = model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise TrainerError(
            f"{model_directory}: the weight shapes in {GRAPH_FILE} do not match {ARCHITECTURE_FILE}: {error}"
        ) from error
    if mismatched := [name for name in (*missing, *unexpected) if ".pooler." not in name]:
        raise TrainerError(
            f"{model_directory}: {GRAPH_FILE} and {ARCHITECTURE_FILE} disagree on the weight {mismatched[0]}"
        )
    run_directory.mkdir(parents=True)
    disable_progress_bar()  # type: ignore[no-untyped-call]
    TrainingRun(recipe, model, tokenizer).save(run_directory)
    (run_directory / RECIPE_FILE).write_text(recipe.model_dump_json(), encoding="utf-8")
    Lineage.read(model_directory / LINEAGE_FILE).write(run_directory / LINEAGE_FILE)
    return recipe
