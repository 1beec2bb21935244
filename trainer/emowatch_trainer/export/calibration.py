"""Calibrates a model: fits a scale and a bias for each head's logits on the dev set."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from emowatch.model.manifest import FLAG_HEADS
from emowatch_trainer.data.batches import build_targets
from emowatch_trainer.data.examples import Example
from emowatch_trainer.labels import ASPECTS, get_allowed_emotions
from emowatch_trainer.runs import TrainingRun
from emowatch_trainer.training import losses


class Calibration(NamedTuple):
    """An affine map of one head's logits: `logits * scale + bias`."""

    scale: float
    bias: list[float]


def calibrate_heads(
    run: TrainingRun, dev_dialogues: Sequence[list[Example]], bias: Mapping[str, float]
) -> dict[str, Calibration]:
    """Return the calibration of each head of `run`, fitted on `dev_dialogues`.

    The emotion and aspect heads get only a temperature, which does not change the predicted class. The
    forecast also gets a bias, because training undersamples calm dialogues and thus overestimates the risk.

    `bias` selects an operating point and is not fitted. It maps an emotion or a flag to an offset, which is
    added to its logit before any scaling.
    """
    labels = run.recipe.labels
    logits = run.compute_logits(dev_dialogues)
    emotion_bias = torch.tensor([bias.get(name, 0.0) for name in labels.names])
    logits["emotion"] += emotion_bias
    examples = [example for dialogue in dev_dialogues for example in dialogue]
    targets = build_targets(examples, run.slots, torch.device("cpu"), labels)
    # Confidence is calibrated against the labels, not against the graded targets of training.
    turn_labels = [example.turn.label if example.turn.speaker == "user" else None for example in examples]
    allowed_emotions = torch.tensor(
        [
            [not label or name in get_allowed_emotions(label, labels) for name in labels.names]
            for label in turn_labels
        ]
    )
    allowed_by_head = {"emotion": allowed_emotions} | {
        aspect: losses.get_allowed_aspect_values(aspect, allowed_emotions, labels) for aspect in ASPECTS
    }
    calibrations = {
        head: fit_affine(
            logits[head], partial(losses.compute_cross_entropy, allowed=allowed), with_bias=False
        )
        for head, allowed in allowed_by_head.items()
        if head in logits
    }
    emotion_scale = calibrations["emotion"].scale
    calibrations["emotion"] = Calibration(emotion_scale, _round_values(emotion_bias * emotion_scale))
    for head in FLAG_HEADS:
        if head in logits:
            flag_bias = [bias.get(name, 0.0) for name in run.model.head_names[head]]
            calibrations[head] = Calibration(1.0, flag_bias)
    if "forecast" in logits:
        calibrations["forecast"] = fit_affine(
            logits["forecast"], partial(losses.compute_binary_loss, targets=targets.forecast), with_bias=True
        )
    return calibrations


def fit_affine(logits: Tensor, compute_loss: Callable[[Tensor], Tensor], with_bias: bool) -> Calibration:
    """Return the calibration of `logits` that minimizes the sum of `compute_loss`.

    The bias is zero unless `with_bias` is true. An L2 penalty keeps the fit bounded on a very small dev set.
    """
    log_scale = torch.zeros((), dtype=torch.float64, requires_grad=True)
    bias = torch.zeros(logits.shape[1], dtype=torch.float64, requires_grad=with_bias)
    optimizer = torch.optim.LBFGS(
        [log_scale, bias] if with_bias else [log_scale], line_search_fn="strong_wolfe"
    )

    def evaluate_objective() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(logits.double() * log_scale.exp() + bias).sum() + log_scale**2 + (bias**2).sum()
        torch.autograd.backward(loss)
        return loss

    optimizer.step(evaluate_objective)  # type: ignore[no-untyped-call]
    return Calibration(round(log_scale.exp().item(), 4), _round_values(bias))


def _round_values(values: Tensor) -> list[float]:
    return [round(value, 4) for value in values.tolist()]
