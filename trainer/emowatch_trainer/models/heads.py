"""The final layers of every architecture: dialogue state fusion and the output heads."""

import torch
from torch import Tensor, nn

from emowatch_trainer.labels import ASPECTS, group_flags_by_head
from emowatch_trainer.recipe import Recipe

Logits = dict[str, Tensor]
"""Each head's logits, by the name of the head."""

_STATE_TURN_COUNT = 3
_STATE_ENCODING_WIDTH = 256


class TaskEncoder(nn.Module):
    """Tracks which slots are filled, and encodes the last three dialogue states (Equations 2 to 4).

    It fuses its own predictions, even in training: only some corpora have gold states, so the presence of
    one would leak the label.
    """

    def __init__(self, width: int, slot_count: int) -> None:
        """Build a tracker of `slot_count` slots for feature vectors of dimension `width`."""
        super().__init__()
        self.slot_count = slot_count
        self.state_size = _STATE_TURN_COUNT * slot_count
        self.tracker = nn.Linear(width + slot_count, slot_count)
        self.fusion = nn.Linear(self.state_size, _STATE_ENCODING_WIDTH)
        with torch.no_grad():  # The prior is that a filled slot stays filled.
            self.tracker.weight[:, width:] = 6 * torch.eye(slot_count)
            self.tracker.bias.fill_(-3)

    def forward(
        self, features: Tensor, user: Tensor, reported_slots: Tensor, states: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the tracker's logits for `features`, the updated `states`, and their encoding.

        `states` holds the last three dialogue states, newest first; it changes only where `user` is 1. A
        slot is filled if the tracker predicts it or if it is 1 in `reported_slots`.
        """
        logits = self.tracker(torch.cat([features, states[:, : self.slot_count]], -1))
        filled_slots = torch.maximum((logits > 0).to(states.dtype), reported_slots)
        states = torch.where(user > 0, torch.cat([filled_slots, states[:, : -self.slot_count]], -1), states)
        return logits, states, torch.tanh(self.fusion(states))


class Heads(nn.Module):
    """The emotion classifier (Equation 5) and the other output heads.

    Their state is that of the `TaskEncoder`, or one unused value if there are no slots.
    """

    def __init__(self, recipe: Recipe, width: int, slots: list[str], with_forecast: bool) -> None:
        """Build the heads of `recipe` for features of dimension `width`, with a tracker for `slots`.

        The forecast head is included if `with_forecast` is true.
        """
        super().__init__()
        self.names = {"emotion": recipe.labels.names}
        if recipe.loss.alpha < 1:
            self.names |= recipe.labels.aspects
        if with_forecast:
            self.names["forecast"] = ["risk"]
        if recipe.loss.flags:
            self.names |= group_flags_by_head(recipe.model.flags)
        self._sizes = {head: len(names) for head, names in self.names.items()}
        self.task = TaskEncoder(width, len(slots)) if slots else None
        if slots:
            self.names["slots"] = slots
        self.state_size = self.task.state_size if self.task else 1
        self.dropout = nn.Dropout(recipe.model.dropout)
        input_width = width + (_STATE_ENCODING_WIDTH if slots else 0)
        self.classifier = nn.Linear(input_width, sum(self._sizes.values()))

    def forward(self, features: Tensor, user: Tensor, slots: Tensor, state: Tensor) -> tuple[Logits, Tensor]:
        """Return each head's logits for `features`, and the next `state`, given `user` and `slots`."""
        slot_logits = {}
        if self.task:
            slot_logits["slots"], state, state_encoding = self.task(features, user, slots, state)
            features = torch.cat([features, state_encoding], -1)
        logits = self.classifier(self.dropout(features)).split(list(self._sizes.values()), -1)
        return dict(zip(self._sizes, logits, strict=True)) | slot_logits, state


def to_probabilities(head: str, logits: Tensor) -> Tensor:
    """Return the softmax of `logits` if the classes of `head` are mutually exclusive, else the sigmoid."""
    return logits.softmax(-1) if head == "emotion" or head in ASPECTS else logits.sigmoid()
