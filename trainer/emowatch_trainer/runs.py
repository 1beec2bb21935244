"""Saves and loads a finished run: a directory with the recipe, the encoder and the remaining weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from emowatch.model.tokenization import TokenChunker
from emowatch_trainer import models
from emowatch_trainer.data.batches import collate_sequences, group_sequences
from emowatch_trainer.data.examples import Example, TrainingSequence
from emowatch_trainer.device import select_device
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.models.dialogue import FEATURES, DialogueModel
from emowatch_trainer.models.heads import Logits
from emowatch_trainer.progress import track_progress
from emowatch_trainer.recipe import Recipe

RECIPE_FILE = "recipe.json"
WEIGHTS_FILE = "weights.pt"
_TURNS_PER_BATCH = {"cpu": 192, "cuda": 2048}


def copy_backend_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """Return a copy of `tokenizer` that depends only on the `tokenizers` library."""
    backend: Tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    return backend


def build_chunker(tokenizer: PreTrainedTokenizerBase, max_tokens: int) -> TokenChunker:
    """Return a chunker that uses a copy of `tokenizer` to make chunks of at most `max_tokens` tokens."""
    return TokenChunker(copy_backend_tokenizer(tokenizer), max_tokens)


def load_run_recipe(run_directory: Path) -> Recipe:
    """Return the recipe of the run in `run_directory`.

    Raises:
        TrainerError: `run_directory` does not contain a finished run.
    """
    if not (run_directory / WEIGHTS_FILE).is_file():
        raise TrainerError(f"{run_directory} is not a finished run: it has no {WEIGHTS_FILE}")
    return Recipe.model_validate_json((run_directory / RECIPE_FILE).read_bytes())


def load_run_slots(run_directory: Path) -> list[str]:
    """Return the names of the slots that the run in `run_directory` tracks.

    Raises:
        TrainerError: `run_directory` does not contain a finished run.
    """
    load_run_recipe(run_directory)
    return list(torch.load(run_directory / WEIGHTS_FILE, map_location="cpu", mmap=True)["slots"])


@dataclass
class TrainingRun:
    """A model in PyTorch, with its recipe and its tokenizer."""

    recipe: Recipe
    model: DialogueModel
    tokenizer: PreTrainedTokenizerBase

    @cached_property
    def chunker(self) -> TokenChunker:
        """The chunker for this run's tokenizer and `model.max_tokens`."""
        return build_chunker(self.tokenizer, self.recipe.model.max_tokens)

    @property
    def slots(self) -> list[str]:
        """The names of the slots that the model tracks; empty if it has no slot tracker."""
        return self.model.head_names.get("slots", [])

    def save(self, run_directory: Path) -> None:
        """Write the weights and the tokenizer to `run_directory`. The caller writes the recipe."""
        # The encoder has its own subdirectory, so that another recipe can name it as `encoder.name`.
        self.model.encoder.save_pretrained(run_directory / "encoder")
        self.tokenizer.save_pretrained(run_directory / "encoder")
        other_weights = {
            key: value for key, value in self.model.state_dict().items() if not key.startswith("encoder.")
        }
        torch.save({"slots": self.slots, "weights": other_weights}, run_directory / WEIGHTS_FILE)

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        """Return the run in `run_directory`, in evaluation mode on the selected device.

        Raises:
            TrainerError: `run_directory` does not contain a finished run.
        """
        recipe = load_run_recipe(run_directory)
        checkpoint = torch.load(run_directory / WEIGHTS_FILE, map_location="cpu")
        encoder, tokenizer = encoders.load_encoder(recipe.encoder, run_directory / "encoder")
        model = models.build_model(recipe, encoder, tokenizer, checkpoint["slots"])
        model.load_state_dict(checkpoint["weights"] | encoder.state_dict(prefix="encoder."))
        return cls(recipe, model.to(select_device()).eval(), tokenizer)

    @torch.no_grad()
    def compute_logits(self, dialogues: Sequence[list[Example]], with_features: bool = False) -> Logits:
        """Return each head's uncalibrated logits, with a row for each turn of `dialogues`, in their order.

        If `with_features` is true, the turn vectors are included under `FEATURES`.
        """
        self.model.eval()
        device = next(self.model.parameters()).device
        output_names = [*self.model.head_names, *[FEATURES] * with_features]
        outputs = []
        sequences = (TrainingSequence(dialogue, []) for dialogue in dialogues)
        groups = list(group_sequences(sequences, _TURNS_PER_BATCH[device.type]))
        for group in track_progress(groups, f"Scoring with {self.recipe.name}"):
            batch = collate_sequences(group, device)
            rows = {id(example): row for row, example in enumerate(batch.examples)}
            order = torch.tensor([rows[id(example)] for sequence in group for example in sequence.examples])
            logits = self.model(batch)
            outputs.append({name: logits[name].cpu()[order] for name in output_names})
        return {name: torch.cat([logits[name] for logits in outputs]) for name in output_names}
