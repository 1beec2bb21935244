"""Pretrains an encoder on GoEmotions, as a substitute for the paper's sentiment-aware encoder, SentiX."""

import hashlib
from pathlib import Path
from random import Random

import torch
from torch import nn

from emowatch_trainer.corpora import catalogue
from emowatch_trainer.corpora.public import GOEMOTIONS_LABELS
from emowatch_trainer.data.batches import collate_sequences
from emowatch_trainer.data.examples import TrainingSequence, tokenize_corpus
from emowatch_trainer.device import autocast_bf16, select_device
from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.progress import track_progress
from emowatch_trainer.recipe import EncoderConfig, TrainingConfig
from emowatch_trainer.runs import build_chunker
from emowatch_trainer.training.optimizer import ScheduledOptimizer

_BATCH_SIZE = 32
_MAX_TOKENS = 48


def pretrain_on_sentiment(config: EncoderConfig, corpora_directory: Path, runs_directory: Path) -> Path:
    """Train the encoder of `config` on GoEmotions from `corpora_directory`, and return its directory.

    The result is cached under `runs_directory`, so runs with an equal `config` share it.
    """
    config_hash = hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:12]
    output_directory = runs_directory / "encoders" / config_hash
    if output_directory.is_dir():
        return output_directory
    torch.manual_seed(0)
    random, device = Random(0), select_device()
    encoder, tokenizer = encoders.load_encoder(config, config.name)
    head = nn.Linear(encoder.config.hidden_size, len(GOEMOTIONS_LABELS))
    nn.init.constant_(head.bias, -3)  # Each label has a low prior probability.
    optimizer = ScheduledOptimizer(
        nn.ModuleList([encoder, head]).to(device).train(), encoder, TrainingConfig()
    )

    chunker = build_chunker(tokenizer, _MAX_TOKENS)
    comments = catalogue.load_corpus(catalogue.SENTIMENT_CORPUS, corpora_directory)
    comments = random.sample(comments, round(len(comments) * config.sentiment))
    sequences = sorted(
        (TrainingSequence(comment, []) for comment in tokenize_corpus(comments, chunker)),
        key=lambda sequence: len(sequence.examples[0].ids),
    )
    groups = [sequences[start : start + _BATCH_SIZE] for start in range(0, len(sequences), _BATCH_SIZE)]
    random.shuffle(groups)
    for step, group in enumerate(track_progress(groups, "Sentiment pretraining")):
        batch = collate_sequences(group, device)
        label_lists = [example.turn.tags["emotions"].split() for example in batch.examples]
        targets = torch.tensor(
            [[float(name in labels) for name in GOEMOTIONS_LABELS] for labels in label_lists], device=device
        )
        with autocast_bf16(device):
            vectors = encoders.encode_tokens(encoder, batch.ids, batch.mask)
        logits = head(encoders.mean_pool(vectors, batch.mask))
        loss = nn.functional.binary_cross_entropy_with_logits(logits, targets)
        optimizer.apply_loss(loss * len(GOEMOTIONS_LABELS), step, len(groups))

    partial_directory = output_directory.with_suffix(".partial")
    encoder.save_pretrained(partial_directory)
    tokenizer.save_pretrained(partial_directory)
    return partial_directory.replace(output_directory)
