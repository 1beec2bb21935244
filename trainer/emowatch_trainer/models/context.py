"""The paper's architecture (ContextBERT, EmoBERTa, BERT), which encodes the history again for each turn."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.models.dialogue import DialogueModel
from emowatch_trainer.models.heads import Heads, Logits
from emowatch_trainer.recipe import Recipe


class ContextModel(DialogueModel):
    """A model whose encoder receives the turns newest first, truncated to `model.context_tokens`.

    The input is `start user : newest turn end system : previous turn end …`. The buffer `speakers` holds
    the token ids of the prefixes `system:` and `user:`.
    """

    trains_on_system_turns = False
    speakers: Tensor

    def __init__(
        self, recipe: Recipe, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, slots: list[str]
    ) -> None:
        """Build the layers of `recipe` around `encoder` and its `tokenizer`, with a tracker for `slots`."""
        super().__init__()
        hidden_size = encoder.config.hidden_size
        self.encoder = encoder
        self.labels = recipe.labels
        self.uses_context = recipe.model.context_tokens > 0
        prefixes = [tokenizer.encode(f"{name}:", add_special_tokens=False)[:2] for name in ("system", "user")]
        self.register_buffer("speakers", torch.tensor(prefixes), persistent=False)
        self.pooler = nn.Sequential(nn.Linear(hidden_size, hidden_size), nn.Tanh())
        self.heads = Heads(recipe, hidden_size, slots, with_forecast=False)
        self.history_size = max(1, recipe.model.context_tokens - 1)
        self.state_size = self.heads.state_size

    @property
    def head_names(self) -> dict[str, list[str]]:
        """The names of each head's outputs, including the forecast that `advance_state` derives."""
        return self.heads.names | {"forecast": ["risk"]}

    def update_history(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the speaker's prefix, the turn and then `history`, truncated to `history_size`."""
        turn = torch.cat([self.speakers[user[:, 0].long()], ids[:, 1:]], -1) + 1
        length = mask.sum(1, keepdim=True) + 1
        positions = torch.arange(self.history_size, device=ids.device)[None]
        return torch.cat([history, turn], -1).gather(
            1, torch.where(positions < length, positions + self.history_size, positions - length)
        )

    def build_encoder_input(
        self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the start token and the updated `history`; without context, `ids` and `mask` unchanged."""
        if not self.uses_context:
            return ids, mask
        shifted_ids = torch.cat([ids[:, :1] + 1, self.update_history(ids, mask, user, history)], -1)
        return (shifted_ids - 1).clamp(min=0), (shifted_ids > 0).long()

    def encode_turn(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the pooled vector of the start token of `ids`."""
        pooled: Tensor = self.pooler(encoders.encode_tokens(self.encoder, ids, mask)[:, 0])
        return pooled

    def advance_state(
        self, features: Tensor, user: Tensor, slots: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor]:
        """Return the logits for `features`, and the next `state`.

        The forecast is the paper's zero-shot one (§6.1.3): the log-odds that the emotion head gives to an
        unhappy emotion before the user has replied.
        """
        logits, state = self.heads(features, user, slots, state)
        names, unhappy = self.labels.names, self.labels.unhappy
        unhappy_indices = [index for index, name in enumerate(names) if name in unhappy]
        other_indices = [index for index, name in enumerate(names) if name not in unhappy]
        emotion = logits["emotion"].detach()
        unhappy_logit = emotion[:, unhappy_indices].logsumexp(-1, keepdim=True)
        other_logit = emotion[:, other_indices].logsumexp(-1, keepdim=True)
        return logits | {"forecast": unhappy_logit - other_logit}, state
