"""Measures predictions against a corpus's annotations: emotions, abuse, flags, forecasts and slots."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, f1_score, precision_recall_fscore_support, roc_auc_score

from emowatch_trainer.corpora.conversation_ids import get_conversation_id
from emowatch_trainer.corpora.schema import (
    PICKED_TAG,
    CorpusTurn,
    Dialogue,
    can_have_flag,
    get_forecast_targets,
    get_label_set,
    get_upset_probability,
    has_representative_labels,
    is_annotated,
    is_random_sample,
    list_gold_flags,
)
from emowatch_trainer.corpora.splits import build_evaluation_set, remove_annotations
from emowatch_trainer.evaluation import metrics
from emowatch_trainer.evaluation.metrics import Array
from emowatch_trainer.evaluation.predict import Predictions
from emowatch_trainer.labels import EMOWOZ, LabelSet, get_allowed_emotions

Report = dict[str, Any]
"""JSON-compatible metrics. The keys are those of `emowatch-trainer evaluate --json`."""

_UPSET_EMOTIONS = ("dissatisfied", "abusive")


def evaluate_predictions(
    dialogues: Sequence[Dialogue], predictions: Predictions, trained_digests: Collection[str] = ()
) -> Report:
    """Return the metrics of `predictions` on `dialogues`, without the sections that have no data.

    The metrics count only turns that were sampled at random and are in a supported language, and no
    conversation whose digest is in `trained_digests`. Separate sections count the other turns.
    """
    random_sample, excluded_counts = build_evaluation_set(dialogues, trained_digests)
    evaluated = exclude_unsupported_turns(random_sample, predictions.is_unsupported)
    unseen = build_evaluation_set(dialogues, trained_digests, include_non_random=True).dialogues
    unseen = exclude_unsupported_turns(unseen, predictions.is_unsupported)
    turns = [turn for dialogue in evaluated for turn in dialogue]
    conversation_ids = list_conversation_ids(evaluated)
    labels = get_label_set(evaluated, predictions.emotion_names)
    is_representative = has_representative_labels(evaluated)
    sections = {
        "accuracy": _measure_accuracy(turns, conversation_ids, predictions),
        "set_aside": excluded_counts,
        "unsupported_language": count_unsupported_turns(turns, predictions.is_unsupported),
        "picked": _count_non_random_results(unseen, predictions),
        "emotions": is_representative and _measure_emotions(turns, conversation_ids, predictions, labels),
        "abuse": _measure_abuse(turns, predictions),
        "upset": _measure_upset(turns, predictions),
        "flags": _measure_flags(turns, predictions),
        "languages": _measure_languages(turns, conversation_ids, predictions),
        "kinds": _measure_kinds(turns, predictions),
        "forecast": _measure_forecast(evaluated, predictions, is_representative),
        "slots": _measure_slots(turns, predictions),
    }
    return _drop_empty_sections(sections)


def average_reports(reports: Sequence[Any]) -> Any:
    """Return the element-wise mean of `reports`, such as those of several seeds, over their common keys."""
    if isinstance(reports[0], dict):
        return {
            key: average_reports([report[key] for report in reports])
            for key in reports[0]
            if all(key in report for report in reports)
        }
    return np.mean(reports, 0).tolist()


def exclude_unsupported_turns(dialogues: Sequence[Dialogue], is_unsupported: Array) -> list[Dialogue]:
    """Return `dialogues` without the annotations of the turns whose row in `is_unsupported` is true."""
    row_values = iter(is_unsupported)
    return [[remove_annotations(turn) if next(row_values) else turn for turn in turns] for turns in dialogues]


def count_unsupported_turns(turns: Sequence[CorpusTurn], is_unsupported: Array) -> Report:
    """Return the number of user `turns` for which `is_unsupported` is true, or {} if there is none."""
    is_user = np.array([turn.speaker == "user" for turn in turns])
    turn_count = int((is_user & is_unsupported).sum())
    return {"turns": turn_count, "user_turns": int(is_user.sum())} if turn_count else {}


def list_conversation_ids(dialogues: Sequence[Dialogue]) -> Array:
    """Return the conversation id of each turn of `dialogues`."""
    return np.repeat([get_conversation_id(dialogue) for dialogue in dialogues], list(map(len, dialogues)))


def label_allows(turn: CorpusTurn, emotion: str) -> bool:
    """Return whether `turn` has a label that is consistent with `emotion`."""
    return turn.label is not None and emotion in get_allowed_emotions(turn.label, turn.labels)


def get_abuse_target(turn: CorpusTurn) -> bool | None:
    """Return whether `turn` is abusive, or None if its label does not determine that."""
    if turn.label == "abusive":
        return True
    return None if turn.label is None or label_allows(turn, "abusive") else False


def get_flag_target(turn: CorpusTurn, flag: str) -> bool | None:
    """Return whether `turn` has `flag`, or None if its flags are unknown or its speaker can't have it."""
    return flag in turn.gold_flags if turn.gold_flags is not None and can_have_flag(turn, flag) else None


def check_emotions(turns: Sequence[CorpusTurn], predictions: Predictions) -> Array:
    """Return, for each of `turns`, whether its label allows the most probable emotion in `predictions`."""
    emotions = predictions.list_top_emotions()
    return np.array([label_allows(turn, emotion) for turn, emotion in zip(turns, emotions, strict=True)])


def _check_annotations(turns: Sequence[CorpusTurn], predictions: Predictions) -> list[bool]:
    """Return, for each of `turns`, whether `predictions` match its label and its flags, where known."""
    return [
        (turn.label is None or is_correct) and (turn.gold_flags is None or flags == set(turn.gold_flags))
        for turn, is_correct, flags in zip(
            turns, check_emotions(turns, predictions).tolist(), predictions.flags, strict=True
        )
    ]


def _drop_empty_sections(sections: Report) -> Report:
    return {name: section for name, section in sections.items() if section}


def _measure_accuracy(
    turns: Sequence[CorpusTurn], conversation_ids: Array, predictions: Predictions
) -> Report:
    is_labelled = np.array([turn.label is not None for turn in turns])
    if not is_labelled.any():
        return {}
    is_correct = check_emotions(turns, predictions)[is_labelled]
    report = {
        "turns": len(is_correct),
        "share": float(is_correct.mean()),
        "always_neutral": float(np.mean([label_allows(turn, "neutral") for turn in turns if turn.label])),
    }
    conversation_indices = np.unique(conversation_ids[is_labelled], return_inverse=True)[1]
    correct_counts = np.bincount(conversation_indices, is_correct)
    turn_counts = np.bincount(conversation_indices)
    if len(turn_counts) < metrics.MIN_BOOTSTRAP_CONVERSATIONS:
        return report
    interval = metrics.compute_bootstrap_interval(
        lambda weights: weights @ correct_counts / (weights @ turn_counts), len(turn_counts)
    )
    return report | {"interval": interval.tolist()}


def _count_non_random_results(dialogues: Sequence[Dialogue], predictions: Predictions) -> Report:
    """Count the correct predictions for each non-random sampling method. These are biased as estimates."""
    turns = [turn for dialogue in dialogues for turn in dialogue]
    results_by_method = defaultdict(list)
    for turn, is_correct in zip(turns, _check_annotations(turns, predictions), strict=True):
        if is_annotated(turn) and not is_random_sample(turn):
            results_by_method[turn.tags[PICKED_TAG]].append(is_correct)
    return {
        method: {"turns": len(results), "right": sum(results)}
        for method, results in results_by_method.items()
    }


def _measure_emotions(
    turns: Sequence[CorpusTurn], conversation_ids: Array, predictions: Predictions, labels: LabelSet
) -> Report:
    label_indices = metrics.get_label_indices(turns)
    is_labelled = label_indices >= 0
    truth, probabilities = label_indices[is_labelled], predictions.emotion[is_labelled]
    predicted = probabilities.argmax(-1)
    sources = np.array([turn.tags.get("source", "other") for turn in turns])[is_labelled]
    confusion = metrics.compute_confusion_matrix(truth, predicted, labels)
    class_metrics = metrics.compute_class_metrics(confusion, labels) | {"turns": confusion.sum(-1)}
    return {
        **metrics.compute_average_metrics(confusion, labels),
        "intervals": metrics.compute_confidence_intervals(
            truth, predicted, conversation_ids[is_labelled], labels
        ),
        "calibration_error": metrics.compute_calibration_error(truth, probabilities),
        "classes": {
            name: {metric: values[index].item() for metric, values in class_metrics.items()}
            for index, name in enumerate(labels.names)
        },
        "sources": {
            str(source): metrics.compute_average_metrics(
                metrics.compute_confusion_matrix(
                    truth[sources == source], predicted[sources == source], labels
                ),
                labels,
            )
            for source in np.unique(sources)
        },
        "confusion": confusion.tolist(),
    }


def _select_known_targets(targets: Sequence[float | None], outputs: Sequence[Any]) -> tuple[Array, Array]:
    """Return the `targets` that are not None, as booleans, and the `outputs` at the same indices."""
    values = np.array(targets, float)
    is_known = ~np.isnan(values)
    return values[is_known] >= 0.5, np.array(outputs)[is_known]


def _compute_binary_metrics(truth: Array, predicted: Array) -> dict[str, float]:
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, predicted, average="binary", zero_division=0
    )
    return {"f1": float(f1), "precision": float(precision), "recall": float(recall)}


def _measure_abuse(turns: Sequence[CorpusTurn], predictions: Predictions) -> Report:
    truth, predicted = _select_known_targets(
        [get_abuse_target(turn) for turn in turns],
        [emotion == "abusive" for emotion in predictions.list_top_emotions()],
    )
    if truth.all() or "abusive" not in predictions.emotion_names:
        return {}
    false_positive_rate = float(predicted[~truth].mean())
    return _compute_binary_metrics(truth, predicted) | {"others_called_abusive": false_positive_rate}


def _sum_upset_probabilities(predictions: Predictions) -> list[float]:
    is_upset_emotion = np.isin(predictions.emotion_names, _UPSET_EMOTIONS)
    return list(predictions.emotion[:, is_upset_emotion].sum(-1))


def _measure_upset(turns: Sequence[CorpusTurn], predictions: Predictions) -> Report:
    """Measure how well `predictions` separate the rated `turns` that are upset from the calm ones."""
    targets = [get_upset_probability(turn) if turn.label else None for turn in turns]
    truth, scores = _select_known_targets(targets, _sum_upset_probabilities(predictions))
    if truth.all() or not truth.any():
        return {}
    _, predicted = _select_known_targets(
        targets, [emotion in _UPSET_EMOTIONS for emotion in predictions.list_top_emotions()]
    )
    return {
        "roc_auc": float(roc_auc_score(truth, scores)),
        "f1": float(f1_score(truth, predicted)),
        "recall": float(predicted[truth].mean()),
        "calm_called_upset": float(predicted[~truth].mean()),
    }


def _measure_flags(turns: Sequence[CorpusTurn], predictions: Predictions) -> Report:
    """Measure each flag that one of `turns` has, on the turns whose flags are known."""
    report = {}
    for flag in list_gold_flags([list(turns)]):
        truth, predicted = _select_known_targets(
            [get_flag_target(turn, flag) for turn in turns], [flag in flags for flags in predictions.flags]
        )
        if truth.any():
            counts = {"turns": int(truth.sum()), "other_turns": int((~truth).sum())}
            report[flag] = _compute_binary_metrics(truth, predicted) | counts
    return report


def _measure_languages(
    turns: Sequence[CorpusTurn], conversation_ids: Array, predictions: Predictions
) -> Report:
    """Return the turn-level sections for each value of the tag `language`."""
    rows_by_language = defaultdict(list)
    for row, turn in enumerate(turns):
        if "language" in turn.tags:
            rows_by_language[turn.tags["language"]].append(row)
    report = {}
    for language, rows in sorted(rows_by_language.items()):
        language_turns, language_predictions = [turns[row] for row in rows], predictions.select_rows(rows)
        sections = {
            "accuracy": _measure_accuracy(language_turns, conversation_ids[rows], language_predictions),
            "unsupported_language": count_unsupported_turns(
                language_turns, language_predictions.is_unsupported
            ),
            "abuse": _measure_abuse(language_turns, language_predictions),
            "upset": _measure_upset(language_turns, language_predictions),
            "flags": _measure_flags(language_turns, language_predictions),
        }
        report[language] = _drop_empty_sections(sections)
    return _drop_empty_sections(report)


def _measure_kinds(turns: Sequence[CorpusTurn], predictions: Predictions) -> Report:
    """Return the accuracy for each value of the tag `kind`. Known flags must be correct too."""
    results_by_kind = defaultdict(list)
    for turn, is_correct in zip(turns, _check_annotations(turns, predictions), strict=True):
        if is_annotated(turn) and "kind" in turn.tags:
            results_by_kind[turn.tags["kind"]].append(is_correct)
    return {kind: float(np.mean(results)) for kind, results in results_by_kind.items()}


def _measure_forecast(dialogues: Sequence[Dialogue], predictions: Predictions, use_labels: bool) -> Report:
    """Measure the forecast and two baselines on the same system turns.

    `constant` always predicts the class that is being scored, which gives a high F1 for the majority class.
    `last_turn_upset` is the model's probability that the preceding user turn was dissatisfied or abusive.
    """
    all_targets = [target for dialogue in dialogues for target in get_forecast_targets(dialogue, use_labels)]
    targets = [
        None if np.isnan(risk) else target for target, risk in zip(all_targets, predictions.risk, strict=True)
    ]
    truth, risk = _select_known_targets(targets, list(predictions.risk))
    if truth.all() or not truth.any():
        return {}

    def compute_metrics(
        scores: Array, predicts_dissatisfied: Array, predicts_satisfied: Array
    ) -> dict[str, float]:
        return {
            "average_precision": float(average_precision_score(truth, scores)),
            "roc_auc": float(roc_auc_score(truth, scores)),
            "dissatisfied_f1": float(f1_score(truth, predicts_dissatisfied)),
            "satisfied_f1": float(f1_score(~truth, predicts_satisfied)),
        }

    all_true = np.ones(len(truth), bool)
    report = {
        "model": compute_metrics(risk, risk >= 0.5, risk < 0.5),
        "constant": compute_metrics(all_true, all_true, all_true),
    }
    if set(predictions.emotion_names) == set(EMOWOZ.names):
        _, baseline = _select_known_targets(targets, _list_last_upset_probabilities(dialogues, predictions))
        report["last_turn_upset"] = compute_metrics(baseline, baseline >= 0.5, baseline < 0.5)
    return report


def _list_last_upset_probabilities(dialogues: Sequence[Dialogue], predictions: Predictions) -> list[float]:
    """Return, for each turn, the upset probability of its dialogue's latest user turn, or 0 before any."""
    upset_probabilities = _sum_upset_probabilities(predictions)
    last_probabilities: list[float] = []
    for dialogue in dialogues:
        last_probability = 0.0
        for row, turn in enumerate(dialogue, len(last_probabilities)):
            if turn.speaker == "user":
                last_probability = upset_probabilities[row]
            last_probabilities.append(last_probability)
    return last_probabilities


def _measure_slots(turns: Sequence[CorpusTurn], predictions: Predictions) -> Report:
    pairs = [
        (set(turn.gold_state), predicted)
        for turn, predicted in zip(turns, predictions.slots, strict=True)
        if turn.gold_state is not None and predicted is not None
    ]
    slot_count = sum(len(truth) + len(predicted) for truth, predicted in pairs)
    match_count = sum(len(truth & predicted) for truth, predicted in pairs)
    return {"f1": 2 * match_count / slot_count} if slot_count else {}
