"""The input features of DialogueRNN, COSMIC and CISPER: the speaker, a sentence vector and commonsense."""

from typing import Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.models.commonsense import RELATIONS
from emowatch_trainer.models.dialogue import DialogueModel
from emowatch_trainer.models.vector_cache import VectorCache
from emowatch_trainer.recipe import Recipe

_MAX_NAME_TOKENS = 8
_STUDENT_WIDTH = 512


class FeatureModel(DialogueModel):
    """A model on frozen features, which `training.feature_initialization` sets before training.

    The history holds one id for each speaker, in order of first appearance. Speakers beyond
    `model.speakers` share the last index. The buffers `centre` and `spread` are the mean and the standard
    deviation of the sentence vectors, and `student` predicts commonsense features from a sentence vector.
    """

    cache: VectorCache | None = None
    """The cache of sentence vectors. It is set only during training."""

    def __init__(self, recipe: Recipe, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        """Build the feature layers that `recipe` needs, for `encoder` and its `tokenizer`."""
        super().__init__()
        hidden_size = encoder.config.hidden_size
        self.encoder = encoder
        self.history_size = recipe.model.speakers
        self._colon_id = tokenizer.encode("a:", add_special_tokens=False)[-1]
        self._vocabulary_size = len(tokenizer)
        if recipe.uses_sentence_vectors:
            self.centre = nn.Buffer(torch.zeros(hidden_size))
            self.spread = nn.Buffer(torch.ones(hidden_size))
        if recipe.uses_commonsense:
            # The commonsense model has another vocabulary and needs nine forward passes per turn, so a
            # distilled student is served instead.
            self.student = nn.Sequential(
                nn.Linear(hidden_size, _STUDENT_WIDTH),
                nn.GELU(),
                nn.Linear(_STUDENT_WIDTH, len(RELATIONS) * recipe.commonsense.width),
                nn.Unflatten(1, (len(RELATIONS), recipe.commonsense.width)),
            ).requires_grad_(False)

    @property
    def frozen_encoder(self) -> PreTrainedModel:
        """The encoder that computes the sentence vectors."""
        return self.encoder

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. While vectors are cached, `frozen_encoder` stays in evaluation mode."""
        super().train(mode)
        if self.cache:
            self.frozen_encoder.train(False)
        return self

    def compute_sentence_vectors(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the standardized mean of the token vectors of each turn in `ids` and `mask`."""

        def encode_sentences(ids: Tensor, mask: Tensor) -> Tensor:
            return encoders.mean_pool(encoders.encode_tokens(self.frozen_encoder, ids, mask), mask)

        if self.cache:
            keys = [str(row[:length]) for row, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]
            vectors = self.cache.get_or_compute(keys, lambda rows: encode_sentences(ids[rows], mask[rows]))
            vectors = vectors.to(ids.device)
        else:
            vectors = encode_sentences(ids, mask)
        return (vectors - self.centre) / self.spread

    def encode_speaker(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the index of the turn's speaker in `history`, as a one-hot vector."""
        is_last = torch.arange(self.history_size, device=ids.device) == self.history_size - 1
        is_eligible = ((history == self._get_speaker_id(ids, mask, user)) | (history == 0) | is_last).long()
        return (is_eligible * (is_eligible.cumsum(1) == 1)).to(user.dtype)

    def update_history(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return `history` with the id of the turn's speaker at that speaker's index."""
        is_speaker = self.encode_speaker(ids, mask, user, history) > 0
        return torch.where(is_speaker, self._get_speaker_id(ids, mask, user), history)

    def build_encoder_input(
        self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return `ids` and `mask` unchanged."""
        return ids, mask

    def _get_speaker_id(self, ids: Tensor, mask: Tensor, user: Tensor) -> Tensor:
        """Return 1 for the system and 2 for the user.

        If the model distinguishes more than two speakers, a turn with a `Name:` prefix gets a hash of the
        name instead, which is at least 3.
        """
        role_id = user.long() + 1
        if self.history_size == 2:
            return role_id
        padded_ids = torch.cat([ids * mask, ids.new_zeros(ids.shape[0], _MAX_NAME_TOKENS)], 1)
        prefix = padded_ids[:, 1 : _MAX_NAME_TOKENS + 1]
        colon_counts = (prefix == self._colon_id).long().cumsum(1)
        name_ids = prefix * (colon_counts == 0)
        name_hash = (name_ids * torch.arange(1, _MAX_NAME_TOKENS + 1, device=ids.device)).sum(1, True)
        return torch.where(colon_counts[:, -1:] > 0, name_hash % (self._vocabulary_size - 3) + 3, role_id)
