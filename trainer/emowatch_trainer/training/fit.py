"""The training loop, with checkpointing and resumption."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from emowatch_trainer import models
from emowatch_trainer.corpora import catalogue
from emowatch_trainer.corpora.schema import get_label_set
from emowatch_trainer.corpora.splits import build_evaluation_set
from emowatch_trainer.data.batches import (
    Targets,
    TrainingBatch,
    build_targets,
    collate_sequences,
    group_sequences,
)
from emowatch_trainer.data.epoch_sampler import EpochSampler
from emowatch_trainer.data.examples import TrainingSequence, tokenize_corpus
from emowatch_trainer.device import select_device
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.evaluation.metrics import format_f1_summary
from emowatch_trainer.labels import LabelSet
from emowatch_trainer.lineage import LINEAGE_FILE, build_recipe_lineage
from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.models.features import FeatureModel
from emowatch_trainer.progress import console, track_progress
from emowatch_trainer.recipe import EncoderConfig, Recipe
from emowatch_trainer.runs import RECIPE_FILE, WEIGHTS_FILE, TrainingRun, build_chunker, load_run_slots
from emowatch_trainer.training import losses
from emowatch_trainer.training.distillation import attach_teacher_outputs
from emowatch_trainer.training.feature_initialization import initialize_features
from emowatch_trainer.training.optimizer import ScheduledOptimizer
from emowatch_trainer.training.sentiment_pretraining import pretrain_on_sentiment
from emowatch_trainer.training.vocabulary import trim_vocabulary

CHECKPOINT_FILE = "checkpoint.pt"
_LOADER_PROCESS_COUNT = 3


def train_recipe(recipe: Recipe, corpora_directory: Path, runs_directory: Path, resume: bool = False) -> Path:
    """Train `recipe` on corpora from `corpora_directory`, and return its directory in `runs_directory`.

    If `resume` is true, an existing run continues from its last checkpoint, and ends with the same weights
    as an uninterrupted run.

    Raises:
        TrainerError: The recipe's data or encoder is unusable, or the run exists and cannot be resumed.
    """
    run_directory = runs_directory / recipe.name
    _prepare_run_directory(run_directory, recipe, resume)
    if (run_directory / WEIGHTS_FILE).is_file():
        return run_directory
    encoder_name = _prepare_encoder(recipe.encoder, corpora_directory, runs_directory)
    encoder, tokenizer = encoders.load_encoder(recipe.encoder, encoder_name)
    chunker = build_chunker(tokenizer, recipe.model.max_tokens)
    dev_set = build_evaluation_set(catalogue.load_corpus(recipe.dev[0], corpora_directory))
    dev_dialogues = tokenize_corpus(dev_set.dialogues, chunker)
    sampler = EpochSampler(recipe, corpora_directory, chunker)
    for corpus in (dev_dialogues, *sampler.corpora.values()):
        get_label_set(([example.turn for example in dialogue] for dialogue in corpus), recipe.labels.names)
    slots = sampler.slots or (load_run_slots(runs_directory / recipe.start) if recipe.start else [])
    if recipe.model.dialogue_state and not slots:
        raise TrainerError(
            "model.dialogue_state needs turns with a gold_state, and the recipe's data has none"
        )
    attach_teacher_outputs(recipe, sampler.corpora, runs_directory)
    lineage = build_recipe_lineage(recipe, corpora_directory, runs_directory)
    epochs = [
        list(group_sequences(sampler.sample_epoch(epoch_index), recipe.training.turns_per_step))
        for epoch_index in range(recipe.training.epochs)
    ]
    step_count = sum(map(len, epochs))

    torch.manual_seed(recipe.seed)
    device = select_device()
    model = models.build_model(recipe, encoder, tokenizer, slots if recipe.model.dialogue_state else [])
    run = TrainingRun(recipe, model.to(device), tokenizer)
    if recipe.start:
        _load_initial_weights(runs_directory / recipe.start, run)
    if isinstance(model, FeatureModel):
        examples = (example for corpus in sampler.corpora.values() for turns in corpus for example in turns)
        initialize_features(model, recipe, examples, runs_directory)
    optimizer = ScheduledOptimizer(model, encoder, recipe.training)
    step = _load_checkpoint(run_directory / CHECKPOINT_FILE, run, optimizer)

    epoch_start_step = 0
    for epoch_number, groups in enumerate(epochs, 1):
        remaining_groups = groups[step - epoch_start_step :]
        epoch_start_step += len(groups)
        if not remaining_groups:
            continue
        model.train()
        loss_sum = 0.0
        batches = iter(_load_batches(remaining_groups, run, device))
        for _ in track_progress(remaining_groups, f"Epoch {epoch_number} of {len(epochs)}"):
            # Seeding each step makes dropout reproducible without saving the generator's state.
            torch.manual_seed(hash((recipe.seed, step)))
            batch, targets = next(batches)
            batch = batch.to(device)
            loss = losses.compute_total_loss(model(batch), targets.to(device), batch.user, recipe)
            optimizer.apply_loss(loss, step, step_count)
            loss_sum += loss.item()
            step += 1
            if step % recipe.training.checkpoint_steps == 0:
                _save_checkpoint(run_directory / CHECKPOINT_FILE, run, optimizer, step)
        dev_turns = [example.turn for dialogue in dev_dialogues for example in dialogue]
        summary = format_f1_summary(dev_turns, run.compute_logits(dev_dialogues)["emotion"].numpy())
        mean_loss = loss_sum / len(remaining_groups)
        console.print(f"Epoch {epoch_number}: loss {mean_loss:.3f}; on {recipe.dev[0]}, {summary}")
    lineage.write(run_directory / LINEAGE_FILE)
    run.save(run_directory)
    (run_directory / CHECKPOINT_FILE).unlink(missing_ok=True)
    return run_directory


def _prepare_encoder(config: EncoderConfig, corpora_directory: Path, runs_directory: Path) -> str:
    """Return the name or directory of the encoder, after the optional stages that `config` enables."""
    if config.vocabulary:
        directory = trim_vocabulary(config, config.vocabulary, corpora_directory, runs_directory)
        config = config.model_copy(update={"name": str(directory)})
    if config.sentiment:
        return str(pretrain_on_sentiment(config, corpora_directory, runs_directory))
    return config.name


def _load_batches(
    groups: list[list[TrainingSequence]], run: TrainingRun, device: torch.device
) -> Iterable[tuple[TrainingBatch, Targets]]:
    """Return each group's batch and targets, on the CPU. For a GPU, worker processes build them."""
    build_batch = partial(_build_batch, slots=run.slots, labels=run.recipe.labels)
    if device.type == "cpu":
        return map(build_batch, groups)
    return DataLoader(groups, batch_size=None, collate_fn=build_batch, num_workers=_LOADER_PROCESS_COUNT)  # type: ignore[arg-type]


def _build_batch(
    group: list[TrainingSequence], slots: list[str], labels: LabelSet
) -> tuple[TrainingBatch, Targets]:
    cpu = torch.device("cpu")
    batch = collate_sequences(group, cpu)
    # Training needs only the tensors, and examples are slow to send between processes.
    return replace(batch, examples=[]), build_targets(batch.examples, slots, cpu, labels)


def _prepare_run_directory(run_directory: Path, recipe: Recipe, resume: bool) -> None:
    """Write `recipe` to a new `run_directory`, or check that the run in an existing one can be resumed."""
    if not any((run_directory / name).is_file() for name in (CHECKPOINT_FILE, WEIGHTS_FILE)):
        run_directory.mkdir(parents=True, exist_ok=True)
        (run_directory / RECIPE_FILE).write_text(recipe.model_dump_json(indent=2), encoding="utf-8")
    elif not resume:
        raise TrainerError(
            f"{run_directory} already contains a run: pass --resume, or give the recipe another name"
        )
    elif Recipe.model_validate_json((run_directory / RECIPE_FILE).read_bytes()) != recipe:
        raise TrainerError(f"{run_directory} was started from another recipe: see its {RECIPE_FILE}")


def _load_initial_weights(source_directory: Path, run: TrainingRun) -> None:
    """Copy the weights of the run in `source_directory` into `run`, except the heads if those differ."""
    source_model = TrainingRun.load(source_directory).model
    weights = source_model.state_dict()
    if source_model.head_names != run.model.head_names:
        new_heads = {key: value for key, value in run.model.state_dict().items() if key.startswith("heads.")}
        weights = {key: value for key, value in weights.items() if not key.startswith("heads.")} | new_heads
    try:
        run.model.load_state_dict(weights)
    except RuntimeError as error:
        raise TrainerError(
            f"can't start from {source_directory}: its encoder or model has a different shape: {error}"
        ) from error


def _save_checkpoint(path: Path, run: TrainingRun, optimizer: ScheduledOptimizer, step: int) -> None:
    checkpoint = {"step": step, "model": run.model.state_dict(), "optimiser": optimizer.adam.state_dict()}
    torch.save(checkpoint, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def _load_checkpoint(path: Path, run: TrainingRun, optimizer: ScheduledOptimizer) -> int:
    """Restore `run` and `optimizer` from `path`, if it exists, and return the number of completed steps."""
    if not path.is_file():
        return 0
    checkpoint = torch.load(path, map_location="cpu")
    run.model.load_state_dict(checkpoint["model"])
    optimizer.adam.load_state_dict(checkpoint["optimiser"])
    console.print(f"Resuming after step {checkpoint['step']}")
    return int(checkpoint["step"])
