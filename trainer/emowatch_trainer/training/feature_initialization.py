"""Initializes the frozen layers of DialogueRNN, COSMIC and CISPER before they are trained."""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from emowatch.redact import redact
from emowatch_trainer.data.batches import collate_sequences
from emowatch_trainer.data.examples import Example, TrainingSequence
from emowatch_trainer.device import autocast_bf16
from emowatch_trainer.models.cisper import Cisper
from emowatch_trainer.models.commonsense import CommonsenseEncoder
from emowatch_trainer.models.features import FeatureModel
from emowatch_trainer.models.vector_cache import VectorCache
from emowatch_trainer.progress import console
from emowatch_trainer.recipe import Recipe

_CACHE_SUBDIRECTORY = "features"
_BATCH_SIZE = 128
_STUDENT_EPOCHS = 30
_STUDENT_INPUT_DROPOUT = 0.3


def initialize_features(
    model: FeatureModel, recipe: Recipe, examples: Iterable[Example], runs_directory: Path
) -> None:
    """Set the cloze head, sentence vector statistics and commonsense student of `model`, if it has them.

    They are fitted on a sample of `examples`, and vectors are cached under `runs_directory`. If
    `recipe.start` is set, the model keeps that run's values and only gets the cache.
    """
    cache_directory = runs_directory / _CACHE_SUBDIRECTORY
    if recipe.uses_sentence_vectors:
        model.cache = _open_sentence_cache(model, cache_directory)
    if recipe.start:
        return
    if isinstance(model, Cisper):
        model.cloze.load_pretrained_head(recipe.encoder.name)
    if not recipe.uses_sentence_vectors:
        return

    # Sampling by a hash of the text makes recipes with overlapping data reuse cached commonsense vectors.
    examples_by_text = {example.turn.text: example for example in examples}
    texts = sorted(examples_by_text, key=lambda text: zlib.crc32(text.encode()))[: recipe.commonsense.turns]
    sentences = _encode_sentences(model.eval(), [examples_by_text[text] for text in texts])
    model.centre[:], model.spread[:] = sentences.mean(0), sentences.std(0, correction=0) + 1e-3
    if recipe.uses_commonsense:
        commonsense_encoder = CommonsenseEncoder(recipe.commonsense, cache_directory)
        vectors = commonsense_encoder.encode_texts([redact(text) for text in texts])
        targets = _project_principal_components(vectors, recipe.commonsense.width).to(sentences.device)
        standardized = (sentences - model.centre) / model.spread
        r_squared = train_commonsense_student(model.student, standardized, targets)
        console.print(f"The commonsense student explains {r_squared:.0%} of the variance on held-out turns")


def _open_sentence_cache(model: FeatureModel, cache_directory: Path) -> VectorCache:
    digest = hashlib.sha256()
    for name, weights in model.frozen_encoder.state_dict().items():
        # The pooler is unused, and is randomly initialized if the pretrained encoder has none.
        if not name.startswith("pooler."):
            digest.update(weights.cpu().contiguous().numpy().data)
    return VectorCache(cache_directory, digest.digest())


def _encode_sentences(model: FeatureModel, examples: list[Example]) -> Tensor:
    vectors = []
    for start in range(0, len(examples), _BATCH_SIZE):
        sequences = [TrainingSequence([example], []) for example in examples[start : start + _BATCH_SIZE]]
        batch = collate_sequences(sequences, model.centre.device)
        with autocast_bf16(batch.ids.device):
            vectors.append(model.compute_sentence_vectors(batch.ids, batch.mask))
    return torch.cat(vectors)


def _project_principal_components(vectors: Tensor, component_count: int) -> Tensor:
    """Return each relation's first `component_count` principal components, scaled to a mean variance of 1."""
    centred = (vectors - vectors.mean(0)).transpose(0, 1)
    axes = torch.linalg.eigh(centred.mT @ centred).eigenvectors.flip(-1)[..., :component_count]
    components = nn.functional.pad(centred @ axes, (0, component_count - axes.shape[-1])).transpose(0, 1)
    return components / components.square().mean((0, 2), keepdim=True).sqrt().clamp(min=1e-6)


def train_commonsense_student(student: nn.Module, sentences: Tensor, targets: Tensor) -> float:
    """Train `student` to predict `targets` from the vectors in `sentences`, and freeze it.

    Return the fraction of the variance that it explains on the first tenth of the rows, which is held out.
    """
    holdout_count = len(sentences) // 10
    optimizer = torch.optim.AdamW(student.requires_grad_(True).parameters(), weight_decay=0.1, fused=True)
    for epoch in range(_STUDENT_EPOCHS):
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 - epoch / _STUDENT_EPOCHS)
        for rows in torch.split(torch.randperm(len(sentences) - holdout_count) + holdout_count, _BATCH_SIZE):
            predictions = student(nn.functional.dropout(sentences[rows], _STUDENT_INPUT_DROPOUT))
            torch.autograd.backward(nn.functional.mse_loss(predictions, targets[rows]))
            optimizer.step()
            optimizer.zero_grad()
    residuals = student.requires_grad_(False)(sentences[:holdout_count]) - targets[:holdout_count]
    return float(1 - residuals.square().sum() / targets[:holdout_count].square().sum())
