"""Backtests of alert rules on saved conversations."""

import json

import pytest

from tests.support.command import encode_json_lines, parse_events, run_emowatch
from tests.support.dialogue import make_system_turn, make_user_turn

LABELLED_TURNS = [
    make_user_turn("idiot", "right", label="abusive"),
    make_user_turn("idiot", "right", label="abusive"),
    make_user_turn("idiot", "false", label="not_abusive"),
    make_user_turn("maybe idiot", "unsure", label="abusive"),
    make_user_turn("Ты ничего не понимаешь, глупая машина", "foreign", label="Abusive"),
    make_user_turn("idiot", "only the last is labelled"),
    make_user_turn("fine", "only the last is labelled", label="not_abusive"),
    make_user_turn("idiot", "unlabelled"),
    make_user_turn("hello", "calm", label="neutral"),
    make_user_turn("hello", "other labels", label="joy"),
]


def run_backtest(turns, *arguments):
    result = run_emowatch("backtest", "-", "--json", *arguments, input=encode_json_lines(*turns))
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    return report | {"rules": {rule["rule"]: rule for rule in report["rules"]}, "stderr": result.stderr}


@pytest.fixture
def write_rules(tmp_path):
    def write_file(file_name, *definitions):
        (tmp_path / file_name).write_text(f"builtin: false\nrules: [{', '.join(definitions)}]")
        return tmp_path / file_name

    return write_file


def test_backtest_alerts_match_monitor_alerts():
    texts = [
        "wrong",
        "sorry",
        "wrong",
        "ok",
        "idiot, a human",
        "sorry",
        "hi",
        "ok",
        "hi",
        "ok",
        "hi",
        "ok",
        "idiot",
    ]
    turns = [
        (make_user_turn, make_system_turn)[index % 2](
            text, conversation_id, timestamp=1_700_000_000 + index, end=(conversation_id, index) == ("b", 4)
        )
        for index, text in enumerate(texts * 2)
        for conversation_id in "ab"
    ]
    monitor_alerts = [
        event
        for event in parse_events(run_emowatch("analyze", "-", input=encode_json_lines(*turns)))
        if event.get("status") == "firing"
    ]
    assert len({alert["rule"] for alert in monitor_alerts}) == 5
    assert run_backtest(turns)["alerts"] == monitor_alerts


def test_precision_and_recall_are_per_conversation_on_labelled_turns(write_rules):
    path = write_rules(
        "rules",
        "{name: abuse, when: {emotion: abusive, confidence: 0.8}}",
        "{name: upset, when: {emotion: [abusive, dissatisfied]}}",
        "{name: word, when: {phrases: idiot}}",
    )
    report = run_backtest(LABELLED_TURNS, "--rules", path)
    abuse = report["rules"]["abuse"]
    assert (report["conversations"], abuse["alerts"], abuse["alerts_per_1000"]) == (8, 4, 500)
    assert abuse["accuracy"] == pytest.approx(
        {
            "conversations": 6,
            "right": 1,
            "false": 1,
            "missed": 2,
            "precision": 1 / 2,
            "recall": 1 / 3,
            "false_per_1000": 1000 / 6,
        }
    )
    assert report["rules"]["upset"]["accuracy"]["conversations"] == 4  # not_abusive may be dissatisfied
    assert report["rules"]["word"]["accuracy"] is None
    assert "no such label: joy" in report["stderr"]


def test_mood_rule_is_compared_with_ground_truth_mood(write_rules):
    turns = [
        make_user_turn(text, conversation_id, label=label)
        for conversation_id, text, label in [("a", "wrong", "neutral"), ("b", "hi", "abusive")] * 2
    ]
    report = run_backtest(turns, "--rules", write_rules("rules", "{name: low, when: {mood_below: -0.4}}"))
    assert [report["rules"]["low"]["accuracy"][key] for key in ("right", "false", "missed")] == [0, 1, 1]


def test_forecast_rule_is_compared_with_next_user_turn(write_rules):
    replies_and_labels = [
        ("sorry", "dissatisfied"),
        ("sorry", "apologetic"),
        ("sorry", None),
        ("ok", "neutral"),
        ("ok", "satisfied"),
    ]
    turns = [
        turn
        for conversation_id, (reply, label) in enumerate(replies_and_labels)
        for turn in (
            make_system_turn(reply, conversation_id),
            make_user_turn("hm", conversation_id, label=label),
        )
    ]
    report = run_backtest(turns, "--rules", write_rules("rules", "{name: risky, when: {risk_above: 0.5}}"))
    assert report["rules"]["risky"]["forecast"] == {
        "alerts": 2,
        "negative_after_alert": 0.5,
        "base_rate": 0.25,
    }


def test_forecast_accuracy_is_omitted_for_abuse_only_labels():
    turns = [
        turn
        for label in ("abusive", "not_abusive")
        for turn in (make_system_turn("sorry", label), make_user_turn("hm", label, label=label))
    ]
    assert run_backtest(turns)["rules"]["at_risk"]["forecast"] is None


def test_differences_list_conversations_that_only_one_rule_set_alerts_on(write_rules):
    old_path = write_rules(
        "old",
        "{name: abuse, when: {emotion: abusive, confidence: 0.8}}",
        "{name: gone, when: {phrases: fine}}",
    )
    new_path = write_rules("new", "{name: abuse, when: {emotion: abusive}}")
    assert run_backtest(LABELLED_TURNS, "--rules", new_path, "--against", old_path)["differences"] == [
        {"rule": "abuse", "gained": ["unsure"], "lost": []},
        {"rule": "gone", "gained": [], "lost": ["only the last is labelled"]},
    ]
    output = run_emowatch(
        "backtest", "-", "--rules", new_path, "--against", old_path, input=encode_json_lines(*LABELLED_TURNS)
    ).stdout
    assert ["abuse", "5", "625.0", "5", "0.67", "(2/3)", "0.67", "(2/3)", "166.7"] in [
        line.split() for line in output.splitlines()
    ]
    assert "1: unsure" in output
