"""CISPER's continuous prompt: pseudo tokens that are computed from the recent turns."""

import torch
from torch import Tensor, nn

from emowatch_trainer.recipe import Recipe


class PromptEncoder(nn.Module):
    """Computes the speaker's or the listener's pseudo tokens for the newest turn of a window.

    `places` is the position embedding, and `tokens` projects the newest turn to the pseudo tokens.
    """

    def __init__(self, recipe: Recipe, window_turns: int) -> None:
        """Build the Transformer that `recipe` specifies, for a window of `window_turns` turns."""
        super().__init__()
        width, prompt = recipe.model.width, recipe.prompt
        self.places = nn.Parameter(0.1 * torch.randn(window_turns, width))
        self.same_speaker = nn.Parameter(0.1 * torch.randn(width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, prompt.heads, 2 * width, recipe.model.dropout, batch_first=True, norm_first=True
            )
            for _ in range(prompt.layers)
        )
        self.tokens = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * prompt.length * width), nn.Unflatten(1, (-1, width))
        )

    def forward(self, turns: Tensor, speakers: Tensor) -> Tensor:
        """Return the pseudo tokens for the features in `turns` and their one-hot `speakers`.

        Both have the shape rows × window × width, newest turn first. `speakers` is all zeros for the padding
        that precedes a dialogue's first turn.
        """
        turns = turns + self.places + (speakers * speakers[:, :1]).sum(-1, keepdim=True) * self.same_speaker
        for layer in self.layers:
            turns = layer(turns, src_key_padding_mask=speakers.sum(-1) == 0)
        pseudo_tokens: Tensor = self.tokens(turns[:, 0])
        return pseudo_tokens


class BiLSTM(nn.Module):
    """Makes the pseudo tokens depend on each other and projects them to word embeddings, as in P-tuning."""

    def __init__(self, width: int, embedding_size: int) -> None:
        """Build an LSTM of dimension `width`, and the projection `words` to `embedding_size`."""
        super().__init__()
        self.lstm = nn.LSTM(width, width, num_layers=2, bidirectional=True, batch_first=True)
        self.words = nn.Linear(2 * width, embedding_size)

    def forward(self, pseudo_tokens: Tensor) -> Tensor:
        """Return a word embedding for each of `pseudo_tokens`."""
        # On a CPU, the LSTM is slower in bf16 than in float32.
        with torch.autocast(pseudo_tokens.device.type, enabled=False):
            embeddings: Tensor = self.words(self.lstm(pseudo_tokens.float())[0])
        return embeddings
