"""The training objective: ERToD's (Feng et al. 2023, §4.3), with the forecast, flags, slots and teachers."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from emowatch_trainer.data.batches import UNKNOWN, Targets
from emowatch_trainer.labels import (
    ASPECTS,
    EMOWOZ,
    FLAGS,
    LabelSet,
    compute_emotion_distances,
    group_flags_by_head,
)
from emowatch_trainer.models.dialogue import FEATURES
from emowatch_trainer.models.heads import Logits
from emowatch_trainer.recipe import Recipe


def compute_cross_entropy(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return, for each row of `logits`, -log of the summed probability of the `allowed` classes."""
    return logits.logsumexp(-1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(-1)


def compute_emo_dist_loss(logits: Tensor, class_indices: Tensor, labels: LabelSet = EMOWOZ) -> Tensor:
    """Return Equation 13 for each row of `logits`, given the true `class_indices` in `labels`.

    log(1 - p) is computed from the other logits, so it stays finite as p nears 1.
    """
    other_classes = ~torch.eye(len(labels.names), dtype=torch.bool, device=logits.device)
    weights = logits.new_tensor(compute_emotion_distances(labels))[class_indices]
    complement_losses = compute_cross_entropy(logits[:, None, :], other_classes)
    return (weights / weights.sum(-1, keepdim=True) * complement_losses).sum(-1)


def get_allowed_aspect_values(aspect: str, allowed: Tensor, labels: LabelSet) -> Tensor:
    """Return a mask of the values of `aspect` that are consistent with the `allowed` emotions of `labels`.

    Neutral is consistent with every elicitor.
    """
    values = [
        [getattr(emotion, aspect) in (value, None) for value in ASPECTS[aspect]]
        for emotion in labels.emotions
    ]
    return allowed.float() @ allowed.new_tensor(values).float() > 0


def compute_binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean binary cross-entropy of each row of `logits`. `UNKNOWN` `targets` contribute 0."""
    return (binary_cross_entropy_with_logits(logits, targets, reduction="none") * (targets != UNKNOWN)).mean(
        -1
    )


def compute_total_loss(logits: Logits, targets: Targets, user: Tensor, recipe: Recipe) -> Tensor:
    """Return Equation 14 plus the losses of the other heads, weighted as in `recipe`.

    The loss of `logits` against `targets` is summed, and divided by the number of rows where `user` is 1.
    """
    weights, labels = recipe.loss, recipe.labels
    is_user = user[:, 0] > 0
    teacher_emotion, teacher_risk, teacher_flags = torch.split(
        targets.teacher_probabilities, [len(labels.names), 1, len(FLAGS)], -1
    )

    is_exact = targets.allowed.sum(-1) == 1
    has_teacher = (teacher_emotion[:, 0] != UNKNOWN) & is_user
    teacher_weight = torch.where(is_exact, recipe.distil.weight, 1.0) * has_teacher
    label_weight = 1 - teacher_weight * is_exact
    loss = _compute_label_loss(logits, targets.allowed, label_weight, recipe)
    if "dissatisfied" in labels.names:
        dissatisfied = targets.allowed.new_tensor([name == "dissatisfied" for name in labels.names])
        rated_loss = _compute_label_loss(
            logits, dissatisfied.expand_as(targets.allowed), label_weight, recipe
        )
        loss = torch.lerp(loss, rated_loss, targets.dissatisfaction)
    teacher_loss = -(teacher_emotion * logits["emotion"].log_softmax(-1)).sum(-1)
    loss = loss + weights.alpha * teacher_weight * teacher_loss

    if "forecast" in logits:
        forecast_targets = _blend_targets(targets.forecast, teacher_risk, recipe.distil.weight)
        loss = loss + weights.forecast * ~is_user * compute_binary_loss(logits["forecast"], forecast_targets)
    flags = _blend_targets(targets.flags, teacher_flags, recipe.distil.weight)
    for head, names in group_flags_by_head(recipe.model.flags).items():
        if head in logits:
            flag_loss = compute_binary_loss(
                logits[head], flags[:, [FLAGS.index(name) for name in names]]
            ) * len(names)
            loss = loss + weights.flags * (is_user if head == "flags" else ~is_user) * flag_loss
    if "slots" in logits:
        loss = loss + weights.slots * compute_binary_loss(logits["slots"], targets.slots)
    if targets.teacher_features.shape[1]:
        feature_loss = (logits[FEATURES] - targets.teacher_features.nan_to_num()).square().mean(-1)
        loss = loss + recipe.distil.features * ~targets.teacher_features[:, 0].isnan() * feature_loss
    return loss.sum() / is_user.sum().clamp(min=1)


def _compute_label_loss(logits: Logits, allowed: Tensor, emotion_weight: Tensor, recipe: Recipe) -> Tensor:
    """Return Equation 14 for each row's `allowed` emotions, with its emotion term times `emotion_weight`."""
    weights, labels = recipe.loss, recipe.labels
    emotion = weights.cross_entropy * compute_cross_entropy(logits["emotion"], allowed)
    if weights.emo_dist:
        distance_loss = compute_emo_dist_loss(logits["emotion"], allowed.int().argmax(-1), labels)
        emotion = emotion + weights.emo_dist * (allowed.sum(-1) == 1) * distance_loss
    loss: Tensor = weights.alpha * emotion_weight * emotion
    for aspect in ASPECTS:
        if aspect in logits:
            aspect_loss = compute_cross_entropy(
                logits[aspect], get_allowed_aspect_values(aspect, allowed, labels)
            )
            loss = loss + (1 - weights.alpha) / len(labels.aspects) * aspect_loss
    return loss


def _blend_targets(targets: Tensor, teacher_targets: Tensor, teacher_weight: float) -> Tensor:
    """Return the weighted mean of `targets` and `teacher_targets`; where one is `UNKNOWN`, the other."""
    has_unknown = torch.minimum(targets, teacher_targets) == UNKNOWN
    return torch.where(
        has_unknown,
        torch.maximum(targets, teacher_targets),
        torch.lerp(targets, teacher_targets, teacher_weight),
    )
