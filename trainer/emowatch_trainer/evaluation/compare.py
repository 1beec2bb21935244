"""Compares two models on the same turns, with paired bootstrap intervals and a list of disagreements."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from emowatch.redact import redact
from emowatch_trainer.corpora.conversation_ids import get_conversation_id
from emowatch_trainer.corpora.schema import (
    Dialogue,
    get_forecast_targets,
    get_label_set,
    has_representative_labels,
    is_annotated,
    list_gold_flags,
)
from emowatch_trainer.corpora.splits import build_evaluation_set
from emowatch_trainer.evaluation import metrics
from emowatch_trainer.evaluation.evaluate import (
    check_emotions,
    count_unsupported_turns,
    exclude_unsupported_turns,
    get_abuse_target,
    get_flag_target,
    label_allows,
    list_conversation_ids,
)
from emowatch_trainer.evaluation.metrics import Array
from emowatch_trainer.evaluation.predict import Predictions
from emowatch_trainer.labels import LabelSet

Comparison = dict[str, Any]
"""JSON-compatible results. The keys are those of `emowatch-trainer compare --json`."""
WeightedMetric = Callable[[Array], float]
"""Computes a metric from each turn's weight. It returns NaN if the metric is undefined for those turns."""

KIND_METRIC_PREFIX = "accuracy on "
"""The start of the name of the metric for one value of the tag `kind`."""
_CORRECT_MODEL = {
    (True, False): "first",
    (False, True): "second",
    (False, False): "neither",
    (True, True): "both",
}


def compare_predictions(
    dialogues: Sequence[Dialogue],
    first: Predictions,
    second: Predictions,
    trained_digests: Collection[str] = (),
) -> Comparison:
    """Return the metrics of `first` and `second` on `dialogues`, with an interval for each difference.

    Both models are scored on each resample of whole conversations, which cancels the variance that they
    share. The metrics exclude the conversations whose digests are in `trained_digests`, turns that were not
    sampled at random, and turns whose language either model does not support.
    """
    is_unsupported = first.is_unsupported | second.is_unsupported
    random_sample, excluded_counts = build_evaluation_set(dialogues, trained_digests)
    evaluated = exclude_unsupported_turns(random_sample, is_unsupported)
    turns = [turn for dialogue in evaluated for turn in dialogue]
    conversation_ids = list_conversation_ids(evaluated)
    has_target = np.array([is_annotated(turn) or "uss_rating" in turn.tags for turn in turns])
    unique_ids = np.unique(conversation_ids[has_target])
    base_weights = (np.isin(conversation_ids, unique_ids) & ~is_unsupported).astype(float)

    first_metrics, second_metrics = _build_metrics(evaluated, first), _build_metrics(evaluated, second)
    values = {
        name: (first_metrics[name](base_weights), second_metrics[name](base_weights))
        for name in first_metrics
        if name in second_metrics
    }
    names = [name for name in values if not np.isnan(values[name]).any()]
    intervals = [None] * len(names)
    if names and len(unique_ids) >= metrics.MIN_BOOTSTRAP_CONVERSATIONS:
        # A turn of any other conversation gets an arbitrary index, and has a base weight of 0.
        conversation_indices = np.searchsorted(unique_ids, conversation_ids).clip(max=len(unique_ids) - 1)

        def compute_differences(conversation_weights: Array) -> list[float]:
            weights = conversation_weights[conversation_indices] * base_weights
            return [second_metrics[name](weights) - first_metrics[name](weights) for name in names]

        intervals = metrics.compute_bootstrap_interval(compute_differences, len(unique_ids)).tolist()

    allows_neutral = [label_allows(turn, "neutral") for turn in turns if turn.label]
    return {
        "turns": len(allows_neutral),
        "conversations": len(unique_ids),
        "set_aside": excluded_counts,
        "unsupported_language": {
            model_name: count_unsupported_turns(turns, mask).get("turns", 0)
            for model_name, mask in [
                ("turns", is_unsupported),
                ("first", first.is_unsupported),
                ("second", second.is_unsupported),
            ]
        },
        "always_neutral": float(np.mean(allows_neutral)) if allows_neutral else None,
        "measures": {
            name: {"first": values[name][0], "second": values[name][1], "interval": interval}
            for name, interval in zip(names, intervals, strict=True)
        },
        "differences": _list_disagreements(dialogues, first, second),
    }


def get_verdict(metric: Comparison) -> str:
    """Return whether the second model is better or worse on `metric`, an entry of `measures`."""
    if metric["interval"] is None:
        return "too few to tell"
    lower_bound, upper_bound = metric["interval"]
    return "better" if lower_bound > 0 else "worse" if upper_bound < 0 else "not clear"


def _build_metrics(dialogues: Sequence[Dialogue], predictions: Predictions) -> dict[str, WeightedMetric]:
    turns = [turn for dialogue in dialogues for turn in dialogue]
    is_correct = check_emotions(turns, predictions)
    by_name = {"accuracy": _build_ratio(is_correct, np.array([turn.label is not None for turn in turns]))}
    if is_representative := has_representative_labels(dialogues):
        by_name |= _build_average_f1s(
            metrics.get_label_indices(turns), predictions.emotion.argmax(-1), get_label_set(dialogues)
        )

    by_name["abuse F1"] = _build_binary_f1(
        [get_abuse_target(turn) for turn in turns],
        [emotion == "abusive" for emotion in predictions.list_top_emotions()],
    )
    for flag in list_gold_flags(dialogues):
        by_name[f"{flag} F1"] = _build_binary_f1(
            [get_flag_target(turn, flag) for turn in turns], [flag in flags for flags in predictions.flags]
        )
    by_name["slots F1"] = _build_micro_f1([turn.gold_state for turn in turns], predictions.slots)
    kinds = np.array([turn.tags.get("kind", "") if turn.label else "" for turn in turns])
    for kind in sorted({*kinds} - {""}):
        by_name[f"{KIND_METRIC_PREFIX}{kind}"] = _build_ratio(is_correct & (kinds == kind), kinds == kind)
    targets = [
        target for dialogue in dialogues for target in get_forecast_targets(dialogue, is_representative)
    ]
    by_name["forecast ROC AUC"] = _build_roc_auc(targets, predictions.risk)
    return by_name


def _build_ratio(numerators: Array, denominators: Array) -> WeightedMetric:
    numerators, denominators = numerators.astype(float), denominators.astype(float)
    return lambda weights: (
        float(weights @ numerators / total) if (total := weights @ denominators) else np.nan
    )


def _build_average_f1s(truth: Array, predicted: Array, labels: LabelSet) -> dict[str, WeightedMetric]:
    is_labelled, class_count = truth >= 0, len(labels.names)
    cell_indices = (truth * class_count + predicted)[is_labelled]

    def build_metric(average: str) -> WeightedMetric:
        def compute_f1(weights: Array) -> float:
            counts = np.bincount(cell_indices, weights[is_labelled], class_count**2)
            confusion = counts.reshape(class_count, class_count)
            if not confusion[1:].any():  # Every turn is neutral.
                return np.nan
            return metrics.compute_average_metrics(confusion, labels)[f"{average}_f1"]

        return compute_f1

    return {f"{average} F1": build_metric(average) for average in ("macro", "weighted")}


def _build_binary_f1(targets: Sequence[bool | None], predicted: Sequence[bool]) -> WeightedMetric:
    def to_set(value: bool | None) -> set[str] | None:
        return None if value is None else {"positive"} if value else set()

    return _build_micro_f1(list(map(to_set, targets)), list(map(to_set, predicted)))


def _build_micro_f1(
    targets: Sequence[Collection[str] | None], predicted: Sequence[set[str] | None]
) -> WeightedMetric:
    """Return the F1 over the rows where both sets are known. It is NaN if all those `targets` are empty."""
    pairs = [
        (set(), set()) if target is None or prediction is None else (set(target), prediction)
        for target, prediction in zip(targets, predicted, strict=True)
    ]
    if not any(target for target, _ in pairs):
        return lambda _weights: np.nan
    return _build_ratio(
        np.array([2 * len(target & prediction) for target, prediction in pairs]),
        np.array([len(target) + len(prediction) for target, prediction in pairs]),
    )


def _build_roc_auc(targets: Sequence[float | None], risk: Array) -> WeightedMetric:
    """Return the ROC AUC of `risk`, which is ranked once: scikit-learn would sort it for each resample."""
    is_known = np.array([target is not None for target in targets]) & ~np.isnan(risk)
    truth = np.array(targets)[is_known] >= 0.5
    ranks = np.unique(risk[is_known], return_inverse=True)[1]

    def compute_roc_auc(weights: Array) -> float:
        positives, negatives = (np.bincount(ranks, weights[is_known] * mask) for mask in (truth, ~truth))
        pair_count = positives.sum() * negatives.sum()
        return float(positives @ (negatives.cumsum() - negatives / 2) / pair_count) if pair_count else np.nan

    return compute_roc_auc


def _list_disagreements(
    dialogues: Sequence[Dialogue], first: Predictions, second: Predictions
) -> list[Comparison]:
    """Return the user turns, random or not, to which both models give an emotion and the emotions differ.

    The turns on which only `first` is correct come first.
    """
    turns = [(dialogue, turn) for dialogue in dialogues for turn in dialogue]
    is_unsupported = first.is_unsupported | second.is_unsupported
    emotion_pairs = zip(first.list_top_emotions(), second.list_top_emotions(), strict=True)
    disagreements = []
    for row, ((dialogue, turn), emotions) in enumerate(zip(turns, emotion_pairs, strict=True)):
        if turn.speaker == "user" and emotions[0] != emotions[1] and not is_unsupported[row]:
            correct_model = _CORRECT_MODEL[label_allows(turn, emotions[0]), label_allows(turn, emotions[1])]
            disagreements.append(
                {
                    "conversation": get_conversation_id(dialogue),
                    "text": redact(turn.text),
                    "label": turn.label,
                    "first": emotions[0],
                    "second": emotions[1],
                    "right": correct_model if turn.label else "unknown",
                }
            )
    order = [*_CORRECT_MODEL.values(), "unknown"]
    return sorted(disagreements, key=lambda disagreement: order.index(str(disagreement["right"])))
