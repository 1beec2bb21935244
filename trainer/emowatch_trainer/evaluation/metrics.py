"""The metrics of Feng et al. 2023 (§5.1.4), calibration error, and bootstrap confidence intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emowatch_trainer.corpora.schema import CorpusTurn, get_label_set
from emowatch_trainer.labels import EMOWOZ, LabelSet, compute_emotion_distances

Array = NDArray[Any]
MIN_BOOTSTRAP_CONVERSATIONS = 10
"""With fewer conversations, a bootstrap interval is much too narrow."""

_RESAMPLE_COUNT = 1000
_CALIBRATION_BIN_COUNT = 15


def get_label_indices(turns: Sequence[CorpusTurn]) -> Array:
    """Return the class index of each of `turns`, or -1 if its label is not exactly one emotion."""
    return np.array(
        [turn.labels.names.index(turn.label) if turn.label in turn.labels.names else -1 for turn in turns]
    )


def compute_confusion_matrix(truth: Array, predicted: Array, labels: LabelSet = EMOWOZ) -> Array:
    """Return the counts of `truth` (rows) against `predicted` (columns), which are indices into `labels`."""
    class_count = len(labels.names)
    counts = np.bincount(truth * class_count + predicted, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def compute_class_metrics(confusion: Array, labels: LabelSet = EMOWOZ) -> dict[str, Array]:
    """Return the F1, precision, recall and average emotion distance of `labels`, from `confusion`."""
    true_positives, support, predicted_counts = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    return {
        "f1": 2 * true_positives / np.maximum(support + predicted_counts, 1),
        "precision": true_positives / np.maximum(predicted_counts, 1),
        "recall": true_positives / np.maximum(support, 1),
        "aed": (confusion * compute_emotion_distances(labels)).sum(1) / np.maximum(support, 1),
    }


def compute_average_metrics(confusion: Array, labels: LabelSet = EMOWOZ) -> dict[str, float]:
    """Return the macro and weighted averages of the class metrics of `confusion`.

    Classes without support are excluded, and so is neutral unless `labels.neutral_in_averages` is true.
    """
    first_index = 0 if labels.neutral_in_averages else 1
    support = confusion.sum(1)[first_index:]
    return {
        f"{average}_{metric}": float(values[first_index:] @ weights / max(weights.sum(), 1))
        for metric, values in compute_class_metrics(confusion, labels).items()
        for average, weights in (("macro", support > 0), ("weighted", support))
    }


def compute_bootstrap_interval(compute_statistic: Callable[[Array], ArrayLike], group_count: int) -> Array:
    """Return the 95% percentile bootstrap interval of a statistic, with its two bounds on the last axis.

    Each resample draws `group_count` groups with replacement. `compute_statistic` receives how many times
    each group was drawn, and returns a number or a vector. NaN results are ignored. The seed is fixed.
    """
    generator = np.random.default_rng(0)
    resamples = (generator.integers(group_count, size=group_count) for _ in range(_RESAMPLE_COUNT))
    values = [compute_statistic(np.bincount(indices, minlength=group_count)) for indices in resamples]
    return np.nanpercentile(np.array(values), [2.5, 97.5], axis=0).T


def compute_confidence_intervals(
    truth: Array, predicted: Array, conversation_ids: Array, labels: LabelSet = EMOWOZ
) -> dict[str, list[float]]:
    """Return the 95% interval of each average metric of `truth` and `predicted`, indices into `labels`.

    Whole conversations are resampled, by `conversation_ids`, because their turns are correlated.
    """
    unique_ids, conversation_indices = np.unique(conversation_ids, return_inverse=True)
    confusions = np.zeros((len(unique_ids), len(labels.names), len(labels.names)))
    np.add.at(confusions, (conversation_indices, truth, predicted), 1)
    intervals = compute_bootstrap_interval(
        lambda weights: list(compute_average_metrics(np.tensordot(weights, confusions, 1), labels).values()),
        len(unique_ids),
    )
    return dict(zip(compute_average_metrics(confusions.sum(0), labels), intervals.tolist(), strict=True))


def compute_calibration_error(truth: Array, probabilities: Array) -> float:
    """Return the expected calibration error of `probabilities` for the class indices `truth`."""
    confidence = probabilities.max(-1)
    residuals = (probabilities.argmax(-1) == truth) - confidence
    bin_indices = np.minimum(confidence * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bin_indices, residuals)).sum() / len(truth))


def format_f1_summary(turns: Sequence[CorpusTurn], scores: Array) -> str:
    """Return the macro and weighted F1 of `scores`, which has a row of class scores for each of `turns`."""
    truth, labels = get_label_indices(turns), get_label_set([turns])
    confusion = compute_confusion_matrix(truth[truth >= 0], scores[truth >= 0].argmax(-1), labels)
    averages = compute_average_metrics(confusion, labels)
    return f"macro F1 {averages['macro_f1']:.1%}, weighted F1 {averages['weighted_f1']:.1%}"
