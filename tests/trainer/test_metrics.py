"""Classification metrics and calibration, against values computed by hand and against scikit-learn."""

from math import log

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from emowatch_trainer.evaluation import metrics
from emowatch_trainer.export.calibration import fit_affine
from emowatch_trainer.labels import LABEL_SETS
from emowatch_trainer.training import losses


def test_emowoz_averages_exclude_neutral():
    labels, predictions = np.array([0, 0, 6, 6, 6, 2]), np.array([0, 6, 6, 6, 2, 2])
    averages = metrics.compute_average_metrics(metrics.compute_confusion_matrix(labels, predictions))
    assert averages["macro_f1"] == pytest.approx((2 / 3 + 2 / 3) / 2)
    assert averages["macro_precision"] == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert averages["weighted_recall"] == pytest.approx(3 / 4)
    assert averages["macro_aed"] == pytest.approx(log(3) / 3 / 2)
    assert averages["weighted_aed"] == pytest.approx(log(3) / 4)


def test_meld_averages_include_neutral_as_published_results_do():
    meld = LABEL_SETS["meld"]
    counts = metrics.compute_confusion_matrix(np.array([0, 0, 0, 4]), np.array([0, 0, 4, 4]), meld)
    assert metrics.compute_average_metrics(counts, meld)["weighted_f1"] == pytest.approx(
        (3 * 0.8 + 2 / 3) / 4
    )


def test_f1_matches_scikit_learn_and_intervals_narrow_with_more_dialogues():
    random = np.random.default_rng(0)
    labels = random.integers(7, size=4000)
    predictions = np.where(random.random(4000) < 0.6, labels, random.integers(7, size=4000))
    averages = metrics.compute_average_metrics(metrics.compute_confusion_matrix(labels, predictions))
    for average in ("macro", "weighted"):
        expected = f1_score(labels, predictions, labels=range(1, 7), average=average)
        assert averages[f"{average}_f1"] == pytest.approx(expected)

    def compute_interval(turn_count):
        dialogue_indices = np.arange(turn_count) // 8
        return metrics.compute_confidence_intervals(
            labels[:turn_count], predictions[:turn_count], dialogue_indices
        )["macro_f1"]

    (low, high), (subset_low, subset_high) = compute_interval(4000), compute_interval(400)
    assert low < averages["macro_f1"] < high
    assert subset_high - subset_low > 2 * (high - low)


def test_calibration_error_is_the_mean_difference_between_confidence_and_accuracy():
    labels = np.array([0, 0, 0, 1, 1, 1, 1, 1])
    probabilities = np.array([[0.9, 0.1]] * 4 + [[0.4, 0.6]] * 4)
    assert metrics.compute_calibration_error(labels, probabilities) == pytest.approx(0.275)


def test_temperature_scaling_corrects_overconfident_logits():
    torch.manual_seed(0)
    true_logits = torch.randn(5000, 7) * 2
    allowed = torch.eye(7, dtype=torch.bool)[true_logits.softmax(-1).multinomial(1)[:, 0]]
    calibration = fit_affine(
        true_logits * 4, lambda logits: losses.compute_cross_entropy(logits, allowed), with_bias=False
    )
    assert calibration.scale == pytest.approx(0.25, abs=0.02)
