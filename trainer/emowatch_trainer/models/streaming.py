"""The streaming architecture: each turn is encoded once, and a recurrent state summarizes earlier turns."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.models.dialogue import DialogueModel
from emowatch_trainer.models.heads import Heads, Logits
from emowatch_trainer.recipe import Recipe

# The history holds the first tokens of the user's last three turns and of the system's last two.
_USER_TURN_COUNT = 3
_HISTORY_TURN_COUNT = 5
_TOKENS_PER_TURN = 40
_MARKER_COUNT = 2 * _HISTORY_TURN_COUNT + 1


class StreamingModel(DialogueModel):
    """A model whose encoder receives only the current turn.

    `echo` embeds each token's repetition markers, `gist` projects the pooled token vectors to the turn's
    features, `mix` combines those with the state, and `recurrence` is a GRU over the dialogue. The state is
    the topic vectors of the last user turn and the last system turn, the GRU's state, and the heads' state.
    """

    def __init__(self, recipe: Recipe, encoder: PreTrainedModel, slots: list[str]) -> None:
        """Build the layers that `recipe` specifies around `encoder`, with a tracker for `slots`."""
        super().__init__()
        self.width = width = recipe.model.width
        hidden_size = encoder.config.hidden_size
        self.encoder = encoder
        self.echo = nn.Linear(_MARKER_COUNT, hidden_size, bias=False) if recipe.model.echo else None
        if self.echo:
            nn.init.zeros_(self.echo.weight)
        marker_count = _MARKER_COUNT if self.echo else 1
        self.gist = nn.Sequential(
            nn.Linear(2 * hidden_size + marker_count, 3 * width), nn.LayerNorm(3 * width)
        )
        self.mix = nn.Sequential(nn.Dropout(recipe.model.dropout), nn.Linear(8 * width, 2 * width), nn.GELU())
        self.recurrence = nn.GRUCell(2 * width, width)
        self.heads = Heads(recipe, 6 * width, slots, with_forecast=recipe.loss.forecast > 0)
        self.history_size = _HISTORY_TURN_COUNT * _TOKENS_PER_TURN if self.echo else 1
        self.state_size = 3 * width + self.heads.state_size

    def update_history(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return `history` with this turn replacing its speaker's oldest one; all zeros without `echo`."""
        if not self.echo:
            return history * 0
        turn = nn.functional.pad((ids + 1) * mask, (0, _TOKENS_PER_TURN))[:, :_TOKENS_PER_TURN]
        boundary = _USER_TURN_COUNT * _TOKENS_PER_TURN
        user_history, system_history = history[:, :boundary], history[:, boundary:]
        return torch.where(
            user > 0,
            torch.cat([turn, user_history[:, :-_TOKENS_PER_TURN], system_history], -1),
            torch.cat([user_history, turn, system_history[:, :-_TOKENS_PER_TURN]], -1),
        )

    def build_encoder_input(
        self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return `ids` and `mask` unchanged."""
        return ids, mask

    def encode_turn(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return a projection of the turn's pooled token vectors. Without `echo`, `history` is unused."""
        if self.echo:
            markers = _mark_repeated_tokens(ids, user, history)
            vectors = encoders.encode_tokens(self.encoder, ids, mask, self.echo(markers))
            turn_markers = encoders.mean_pool(markers, mask)
        else:
            vectors, turn_markers = encoders.encode_tokens(self.encoder, ids, mask), user
        # Mean pooling captures the topic; max pooling preserves a single strongly emotional word.
        max_pooled = (vectors + (mask[:, :, None].to(user.dtype) - 1) * 1e4).amax(1)
        pooled = torch.cat([encoders.mean_pool(vectors, mask), max_pooled, turn_markers], -1)
        features: Tensor = self.gist(pooled)
        return features

    def advance_state(
        self, features: Tensor, user: Tensor, slots: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor]:
        """Return the logits and the next `state`. The first `width` values of `features` are the topic."""
        sizes = [self.width] * 3 + [self.heads.state_size]
        user_topic, system_topic, hidden, heads_state = torch.split(state, sizes, -1)
        topic = features[:, : self.width]
        similarities = [topic * user_topic, topic * system_topic]
        mixed_features = self.mix(torch.cat([features, user_topic, system_topic, *similarities, hidden], -1))
        hidden = self.recurrence(mixed_features, hidden)
        logits, heads_state = self.heads(
            torch.cat([features, mixed_features, hidden], -1), user, slots, heads_state
        )
        user_topic = torch.where(user > 0, topic, user_topic)
        system_topic = torch.where(user > 0, system_topic, topic)
        return logits, torch.cat([user_topic, system_topic, hidden, heads_state], -1)


def _mark_repeated_tokens(ids: Tensor, user: Tensor, history: Tensor) -> Tensor:
    """Return, for each token of `ids`, indicators of the turns in `history` that contain it, and `user`.

    In EmoWOZ, the main sign of dissatisfaction is repetition. The markers expose it to the encoder without
    encoding the earlier turns again.
    """
    matches = (ids + 1)[:, :, None, None] == history.reshape(-1, 1, _HISTORY_TURN_COUNT, _TOKENS_PER_TURN)
    is_repeated = matches.to(user.dtype).amax(-1)
    is_user = user[:, None, :]
    return torch.cat(
        [is_repeated * is_user, is_repeated * (1 - is_user), is_user.expand(-1, ids.shape[1], -1)], -1
    )
