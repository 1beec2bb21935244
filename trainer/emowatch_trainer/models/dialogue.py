"""The interface of all architectures, through which training and serving run the same computation."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from emowatch_trainer.data.batches import TrainingBatch
from emowatch_trainer.device import autocast_bf16
from emowatch_trainer.models.heads import Heads, Logits

FEATURES = "features"
"""The key of the turn vectors in the result of `DialogueModel.forward`."""


class DialogueModel(nn.Module, ABC):
    """A causal model with a memory of fixed size: `history` holds tokens, and `state` holds floats.

    Every tensor has a row for each turn. `ids` and `mask` are the turn's padded tokens, `user` is a column
    with 1 for a user turn and 0 for a system turn, and `slots` is 1 where the bot reports a filled slot.
    `history` stores a token as its id plus one, so that 0 marks an empty position.
    """

    encoder: PreTrainedModel
    heads: Heads
    history_size: int
    state_size: int
    trains_on_system_turns = True

    @abstractmethod
    def update_history(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the history after the turn in `ids`, `mask` and `user`, given the `history` before it."""

    @abstractmethod
    def build_encoder_input(
        self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the ids and the mask that the encoder receives for this turn and its `history`."""

    @abstractmethod
    def encode_turn(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the turn's feature vector. `ids` and `mask` are the result of `build_encoder_input`.

        This is the expensive computation. It does not depend on the state, so all turns can be one batch.
        """

    @abstractmethod
    def advance_state(
        self, features: Tensor, user: Tensor, slots: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor]:
        """Return the heads' logits and the next state, from a turn's `features` and the previous `state`."""

    @property
    def head_names(self) -> dict[str, list[str]]:
        """The names of each head's outputs, by the name of the head."""
        return self.heads.names

    def step(
        self, ids: Tensor, mask: Tensor, user: Tensor, slots: Tensor, history: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor, Tensor]:
        """Return the logits, next `history` and next `state` for one turn per conversation, as in serving."""
        features = self.encode_turn(*self.build_encoder_input(ids, mask, user, history), user, history)
        logits, state = self.advance_state(features, user, slots, state)
        return logits, self.update_history(ids, mask, user, history), state

    def forward(self, batch: TrainingBatch) -> Logits:
        """Return the logits that repeated `step` calls give for each row of `batch`, and its `FEATURES`."""
        ids, mask, user = batch.ids, batch.mask, batch.user
        slots = user.new_zeros(len(user), len(self.head_names.get("slots", ())))

        # Row 0 of `histories` and `states` is the initial memory, and row n + 1 is the memory after row n.
        histories = ids.new_zeros(len(ids) + 1, self.history_size)
        for rows in batch.time_steps:
            histories[1:][rows] = self.update_history(
                ids[rows], mask[rows], user[rows], histories[batch.previous_rows[rows]]
            )
        features = self._encode_batch(batch, histories[batch.previous_rows])

        states = [user.new_zeros(1, self.state_size)]
        outputs = []
        row_counts = [rows.stop - rows.start for rows in batch.time_steps]
        for rows, step_features in zip(batch.time_steps, torch.split(features, row_counts), strict=True):
            # The dialogues of a time step are a prefix of those of the previous one. Only the first time
            # step and the replacements, which are the last, need an index lookup.
            if rows in (batch.time_steps[0], batch.time_steps[-1]):
                state = torch.cat(states)[batch.previous_rows[rows]]
            else:
                state = states[-1][: len(step_features)]
            logits, state = self.advance_state(step_features, user[rows], slots[rows], state)
            outputs.append(logits)
            states.append(state)
        head_logits = {head: torch.cat([logits[head] for logits in outputs]) for head in outputs[0]}
        return head_logits | {FEATURES: features}

    def _encode_batch(self, batch: TrainingBatch, history: Tensor) -> Tensor:
        """Return the features of each row of `batch`, with zeros for system turns that no output needs."""
        rows = torch.arange(len(history), device=history.device)
        needs_forecast = not self.training and "forecast" in self.head_names
        if not (self.trains_on_system_turns or needs_forecast) and batch.user.any():
            rows = rows[batch.user[:, 0] > 0]
        with autocast_bf16(history.device):
            features = self._encode_rows(batch, history, rows)
        return torch.zeros(len(history), features.shape[1], device=history.device).index_copy(
            0, rows, features.float()
        )

    def _encode_rows(self, batch: TrainingBatch, history: Tensor, rows: Tensor) -> Tensor:
        user, history = batch.user[rows], history[rows]
        ids, mask = self.build_encoder_input(batch.ids[rows], batch.mask[rows], user, history)
        return self.encode_turn(ids, mask, user, history)
