"""Computes finished runs' predictions on a corpus, as a student's targets or as votes for labels."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from emowatch.model.manifest import FLAG_HEADS
from emowatch_trainer.corpora.schema import Dialogue
from emowatch_trainer.data.batches import UNKNOWN
from emowatch_trainer.data.examples import Example, tokenize_corpus
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.labels import FLAGS
from emowatch_trainer.models.dialogue import FEATURES
from emowatch_trainer.recipe import Recipe
from emowatch_trainer.runs import TrainingRun


def get_teacher_outputs(
    run_directory: Path, dialogues: Sequence[Dialogue], kind: Literal["probabilities", "features"]
) -> Tensor:
    """Return a row for each turn of `dialogues`, from the run in `run_directory`, which caches them.

    `kind` selects the output. `probabilities` are those of the emotions, the forecast and each of `FLAGS`,
    with NaN for any that the run does not predict. `features` are the turn vectors, in half precision.
    """
    cache_key = repr([[(turn.speaker, turn.text) for turn in dialogue] for dialogue in dialogues])
    cache_directory = run_directory / "outputs" / hashlib.sha256(cache_key.encode()).hexdigest()[:16]
    if not (cache_directory / f"{kind}.pt").is_file():
        cache_directory.mkdir(parents=True, exist_ok=True)
        for name, tensor in _compute_outputs(TrainingRun.load(run_directory), dialogues).items():
            torch.save(tensor, cache_directory / f"{name}.partial")
            (cache_directory / f"{name}.partial").replace(cache_directory / f"{name}.pt")
    outputs: Tensor = torch.load(cache_directory / f"{kind}.pt")
    return outputs


def _compute_outputs(run: TrainingRun, dialogues: Sequence[Dialogue]) -> dict[str, Tensor]:
    logits = run.compute_logits(tokenize_corpus(dialogues, run.chunker), with_features=True)
    columns = {
        name: column
        for head in ("forecast", *FLAG_HEADS)
        if head in logits
        for name, column in zip(run.model.head_names[head], logits[head].sigmoid().T, strict=True)
    }
    missing = torch.full([len(logits["emotion"])], torch.nan)
    binary_probabilities = torch.stack([columns.get(name, missing) for name in ("risk", *FLAGS)], -1)
    return {
        "probabilities": torch.cat([logits["emotion"].softmax(-1), binary_probabilities], -1),
        "features": logits[FEATURES].half(),
    }


def attach_teacher_outputs(
    recipe: Recipe, corpora: Mapping[str, list[list[Example]]], runs_directory: Path
) -> None:
    """Set the teachers' mean output on each example of the `corpora` that `recipe` distils on.

    The teachers are runs in `runs_directory`.

    Raises:
        TrainerError: `distil.corpora` names a corpus that is not in `corpora`.
    """
    teachers = [runs_directory / name for name in recipe.distil.teachers]
    for corpus in recipe.distil.corpora if teachers else ():
        if corpus not in corpora:
            raise TrainerError(f"distil.corpora names {corpus}, which is not in the recipe's data")
        dialogues = [[example.turn for example in dialogue] for dialogue in corpora[corpus]]
        examples = [example for dialogue in corpora[corpus] for example in dialogue]
        outputs = torch.stack(
            [get_teacher_outputs(teacher, dialogues, "probabilities") for teacher in teachers]
        )
        for example, probabilities in zip(examples, outputs.nanmean(0).nan_to_num(UNKNOWN), strict=True):
            example.teacher_probabilities = probabilities
        if recipe.distil.features:
            features = get_teacher_outputs(teachers[0], dialogues, "features")
            for example, vector in zip(examples, features, strict=True):
                example.teacher_features = vector
