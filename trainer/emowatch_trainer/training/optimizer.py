"""The optimizer and its learning rate schedule."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from emowatch_trainer.recipe import TrainingConfig


class ScheduledOptimizer:
    """AdamW with a linear warm-up and decay, and a separate learning rate for the pretrained encoder."""

    def __init__(self, model: nn.Module, encoder: PreTrainedModel, config: TrainingConfig) -> None:
        """Optimize the trainable parameters of `model`, which contains `encoder`, as `config` specifies."""
        encoder.get_input_embeddings().requires_grad_(not config.freeze_words)
        pretrained = set(encoder.parameters())
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._config = config
        self.adam = torch.optim.AdamW(
            [
                {"params": [parameter for parameter in self._parameters if parameter in pretrained]},
                {"params": [parameter for parameter in self._parameters if parameter not in pretrained]},
            ],
            fused=True,
        )

    def apply_loss(self, loss: Tensor, step: int, step_count: int) -> None:
        """Backpropagate `loss` and update the parameters, at the rate for `step` out of `step_count`."""
        config = self._config
        warmup_scale = (step + 1) / (config.warmup * step_count + 1)
        decay_scale = (step_count - step) / ((1 - config.warmup) * step_count + 1)
        for group, rate in zip(self.adam.param_groups, (config.encoder_rate, config.rate), strict=True):
            group["lr"] = rate * min(warmup_scale, decay_scale)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        self.adam.step()
        self.adam.zero_grad()
