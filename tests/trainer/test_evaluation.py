"""The metrics of `evaluate` and `compare`, on constructed predictions."""

from datetime import UTC, datetime

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from emowatch import SatisfactionEvent
from emowatch_trainer.corpora.conversation_ids import compute_digest
from emowatch_trainer.evaluation.compare import compare_predictions, get_verdict
from emowatch_trainer.evaluation.evaluate import evaluate_predictions
from emowatch_trainer.evaluation.markdown_report import format_differences, format_report
from emowatch_trainer.evaluation.predict import predict_turns
from emowatch_trainer.labels import EMOWOZ_NAMES
from tests.trainer.annotated_turns import make_predictions, make_sampled_turn


def make_system_context(conversation_id, **fields):
    return make_sampled_turn(conversation_id, None, speaker="system", tags={}, **fields)


def test_accuracy_counts_only_random_turns_that_were_not_trained_on():
    dialogues = [
        [
            make_sampled_turn("a", "neutral"),
            make_sampled_turn("a", "abusive", "uncertain"),
            make_sampled_turn("a", None),
        ],
        [make_sampled_turn("b", "abusive", "corrected")],
        [make_sampled_turn("trained", "abusive"), make_sampled_turn("trained", "abusive", "corrected")],
    ]
    report = evaluate_predictions(dialogues, make_predictions(["neutral"] * 6), {compute_digest("trained")})
    assert report["accuracy"] == {"turns": 1, "share": 1, "always_neutral": 1}
    assert report["set_aside"] == {"uncertain": 1, "left blank": 1, "corrected": 2, "trained on": 1}
    assert report["picked"]["corrected"] == {"turns": 1, "right": 0}
    assert "Accuracy" not in format_report(
        evaluate_predictions(dialogues[1:2], make_predictions(["abusive"]))
    )


def test_unsupported_turns_are_counted_separately_and_never_as_neutral():
    labels = ["neutral", "abusive", "neutral", "abusive"]
    dialogues = [[make_sampled_turn(number, label, gold_flags=[])] for number, label in enumerate(labels)]
    report = evaluate_predictions(dialogues, make_predictions([None, None, "satisfied", "abusive"]))
    assert report["unsupported_language"] == {"turns": 2, "user_turns": 4}
    assert (report["accuracy"]["turns"], report["accuracy"]["share"]) == (2, 0.5)
    assert report["emotions"]["confusion"][0][0] == 0
    assert report["abuse"]["recall"] == 1
    assert "set_aside" not in report
    all_unsupported = evaluate_predictions(dialogues, make_predictions([None] * 4))
    assert all_unsupported == {"unsupported_language": {"turns": 4, "user_turns": 4}}


def test_compare_excludes_turns_that_either_model_does_not_support():
    dialogues = [[make_sampled_turn(number, "abusive")] for number in range(3)]
    first = make_predictions([None, None, "abusive"])
    second = make_predictions([None, "abusive", "neutral"])
    comparison = compare_predictions(dialogues, first, second)
    assert comparison["unsupported_language"] == {"turns": 2, "first": 2, "second": 1}
    assert comparison["measures"]["accuracy"] == {"first": 1, "second": 0, "interval": None}
    assert [turn["conversation"] for turn in comparison["differences"]] == ["2"]


def test_upset_section_uses_ratings_and_the_sum_of_dissatisfied_and_abusive():
    annotations = [
        ("neutral", 0),
        ("neutral", 4),
        ("dissatisfied", 5),
        ("abusive", 0),
        ("dissatisfied", None),
    ]
    dialogues = [[make_sampled_turn("c", label, rating=rating)] for label, rating in annotations]
    predictions = make_predictions(["neutral"] * 5)
    columns = [EMOWOZ_NAMES.index(name) for name in ("neutral", "dissatisfied", "abusive")]
    predictions.emotion[:, columns] = [
        [0.9, 0.1, 0],
        [0.4, 0.6, 0],
        [0.45, 0.25, 0.3],
        [0.1, 0, 0.9],
        [1, 0, 0],
    ]
    report = evaluate_predictions(dialogues, predictions)
    assert report["upset"] == {"roc_auc": 0.75, "f1": 0.5, "recall": 0.5, "calm_called_upset": 0.5}
    assert "Upset turns: ROC AUC 0.750, F1 0.500, recall 0.500; 50.0% of the calm" in format_report(report)
    assert "upset" not in evaluate_predictions(dialogues[:2], predictions.select_rows([0, 1]))


def test_forecast_baseline_is_the_predicted_upset_probability_of_the_last_user_turn():
    # The gold label of each first turn is neutral: only the model's prediction may feed the baseline.
    cases = [("dissatisfied", "dissatisfied"), ("abusive", "abusive"), ("fearful", "neutral")]
    dialogues = [
        [make_sampled_turn(number, "neutral"), make_system_context(number), make_sampled_turn(number, label)]
        for number, (_, label) in enumerate(cases)
    ]
    emotions = [emotion for first, _ in cases for emotion in (first, "neutral", "abusive")]
    # This dialogue starts with a system turn, so the previous dialogue's last turn must not carry over.
    dialogues.append([make_system_context("d"), make_sampled_turn("d", "neutral")])
    report = evaluate_predictions(dialogues, make_predictions([*emotions, "neutral", "neutral"], risk=0.3))
    assert set(report["forecast"]["last_turn_upset"].values()) == {1}
    assert report["forecast"]["model"]["roc_auc"] == 0.5
    assert "| the user's last turn was upset | 1.000 | 1.000 | 1.000 | 1.000 |" in format_report(report)


def test_each_marked_flag_has_precision_and_recall_overall_and_by_language():
    cases = [
        ("en", "user", ["self_harm"], {"self_harm"}),
        ("en", "user", [], {"self_harm", "cancellation"}),
        ("en", "user", None, {"self_harm"}),
        ("de", "user", ["self_harm"], {"self_harm"}),
        ("de", "user", ["self_harm"], set()),
        ("de", "user", ["self_harm"], set()),
        ("de", "system", ["agent_abuse"], {"agent_abuse"}),
    ]
    dialogues = [
        [make_sampled_turn(number, None, speaker=speaker, gold_flags=gold_flags, tags={"language": language})]
        for number, (language, speaker, gold_flags, _) in enumerate(cases)
    ]
    predictions = make_predictions(["neutral"] * len(cases), flags=[case[-1] for case in cases])
    report = evaluate_predictions(dialogues, predictions)
    assert list(report["flags"]) == ["agent_abuse", "self_harm"]
    assert report["flags"]["agent_abuse"] == {
        "precision": 1,
        "recall": 1,
        "f1": 1,
        "turns": 1,
        "other_turns": 0,
    }
    markdown = format_report(report)
    assert "| self_harm | 4 | 1 | 0.667 | 0.500 | 0.571 |" in markdown
    assert "| self_harm, en only | 1 | 1 | 0.500 | 1.000 | 0.667 |" in markdown
    assert "| self_harm, de only | 3 | 0 | 1.000 | 0.333 | 0.500 |" in markdown
    measures = compare_predictions(dialogues, predictions, predictions)["measures"]
    assert {name: measure["first"] for name, measure in measures.items()} == pytest.approx(
        {"agent_abuse F1": 1, "self_harm F1": 4 / 7}
    )


def test_language_table_has_accuracy_and_unsupported_count():
    languages = ["en", "en", "pl"]
    dialogues = [[make_sampled_turn("c", "neutral", tags={"language": language})] for language in languages]
    markdown = format_report(evaluate_predictions(dialogues, make_predictions(["neutral", "excited", None])))
    assert "| en | 2 | 50.0% |" in markdown
    assert "| pl |  |  |  |  |  | 1 |" in markdown


def test_satisfaction_events_give_agent_flags_and_no_risk_in_an_unsupported_language(tmp_path):
    fields = {"id": "e", "conversation_id": "c", "timestamp": datetime.now(UTC), "tags": {}, "model": "m"}
    events = [
        SatisfactionEvent(**fields, turn_id="1", risk=0.25, flags=["agent_abuse", "late"]),
        SatisfactionEvent(**fields, turn_id="2", risk=None, flags=["unsupported_language"]),
    ]
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(event.to_json() for event in events))
    predictions = predict_turns(tmp_path / "events.jsonl", [[make_system_context("c")] * 2])
    assert predictions.flags == [{"agent_abuse"}, set()]
    np.testing.assert_array_equal(predictions.risk, [0.25, np.nan])


def test_paired_bootstrap_detects_small_gain_but_not_one_confined_to_a_conversation():
    def get_accuracy_verdict(dialogues, first, second):
        return get_verdict(compare_predictions(dialogues, first, second)["measures"]["accuracy"])

    dialogues = [[make_sampled_turn(number, "satisfied")] for number in range(200)]
    first, second = (
        make_predictions(["satisfied"] * correct_count + ["neutral"] * (200 - correct_count))
        for correct_count in (100, 110)
    )
    comparison = compare_predictions(dialogues, first, second)
    assert comparison["measures"]["accuracy"]["interval"] == pytest.approx([0.02, 0.08], abs=0.006)
    assert [turn["right"] for turn in comparison["differences"]] == ["second"] * 10
    assert get_accuracy_verdict(dialogues, second, first) == "worse"
    long_dialogue = [make_sampled_turn("long", "satisfied")] * 10
    with_long_dialogue = [*dialogues[:100], long_dialogue, *dialogues[110:]]
    assert get_accuracy_verdict(with_long_dialogue, first, second) == "not clear"
    five_dialogues = [[make_sampled_turn(number, "satisfied")] * 40 for number in range(5)]
    assert get_accuracy_verdict(five_dialogues, first, second) == "too few to tell"


def test_compare_and_evaluate_agree_on_each_metric():
    generator = np.random.default_rng(0)
    labels = generator.choice(EMOWOZ_NAMES, 60)
    dialogues = [
        [make_system_context(number), make_sampled_turn(number, str(label))]
        for number, label in enumerate(labels)
    ]
    predictions = make_predictions(generator.choice(EMOWOZ_NAMES, 120), generator.integers(5, size=120) / 5)
    report = evaluate_predictions(dialogues, predictions)
    measures = compare_predictions(dialogues, predictions, predictions)["measures"]
    is_unhappy = np.isin(labels, ["fearful", "dissatisfied", "abusive"])
    assert {name: measure["first"] for name, measure in measures.items()} == pytest.approx(
        {
            "accuracy": report["accuracy"]["share"],
            "macro F1": report["emotions"]["macro_f1"],
            "weighted F1": report["emotions"]["weighted_f1"],
            "abuse F1": report["abuse"]["f1"],
            "forecast ROC AUC": roc_auc_score(is_unhappy, predictions.risk[::2]),
        }
    )


def test_listed_differences_are_redacted_and_escaped():
    dialogues = [[make_sampled_turn("c", None, text="\x1b[2J|<b>\nann@example.com")]]
    comparison = compare_predictions(dialogues, make_predictions(["neutral"]), make_predictions(["abusive"]))
    assert format_differences(comparison, 5).endswith(r"| \\x1b\[2J\|\<b>\\n\[email] |")
