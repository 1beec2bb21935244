"""Tests of rule evaluation, validation and reloading."""

import dataclasses
import re

import pytest

from emowatch import Monitor
from emowatch.rules.loader import RulesError, RuleSet
from emowatch.settings import Settings
from tests.support.dialogue import NOW, filter_events, make_system_turn, make_user_turn, summarize_alerts
from tests.support.fakes import MANIFEST, FakeEngine

BUILTIN_RULE_NAMES = ["abuse", "dissatisfaction", "at_risk", "wants_human"]
BUILTIN_RULE_NAMES += ["self_harm", "safety_incident", "agent_abuse", "legal_threat", "cancellation"]
TEXT_BY_SYMBOL = {"x": "wrong", ".": "where is my parcel", "?": "Мне нужна помощь с моим заказом"}


def trace_alerts(monitor, pattern, interval_seconds=1):
    """Send a turn per symbol of `pattern`; return F for each firing, R for each resolution, or a space."""
    statuses = ""
    for index, symbol in enumerate(pattern):
        turn = make_user_turn(TEXT_BY_SYMBOL[symbol], timestamp=NOW - 10_000 + index * interval_seconds)
        alerts = filter_events(
            "alert", monitor.observe([turn, make_system_turn("ok", timestamp=turn["timestamp"])])
        )
        statuses += "".join(alert.status[0].upper() for alert in alerts) or " "
    return statuses


@pytest.mark.parametrize(
    ("fields", "pattern", "expected"),
    [
        ("count: 1", "xxx..x...x", "F       RF"),
        ("resolve_after: 1", "xx.x", "F RF"),
        ("count: 2", "x.x.xx", "     F"),
        ("count: 2, of_last: 3", "x..x.x...", "     F  R"),
        ("count: 2, of_last: 4", "x..x.x..x...", "   F       R"),
        ("count: 2, of_last: 6", "xx.....x", " F    R "),
        ("count: 2, within: 3m", "x...x..x", "       F"),
        ("count: 2, within: 10m, of_last: 2", "x.xx", "   F"),
        ("resolve_after: 1, cooldown: 5m", "x.x..x", "FR   F"),
        ("count: 2, of_last: 4", "x??x???...", "   F     R"),
    ],
)
def test_episode_gives_one_firing_and_one_resolved_alert(create_monitor, fields, pattern, expected):
    monitor = create_monitor(f"- {{name: r, when: {{emotion: dissatisfied}}, {fields}}}")
    assert trace_alerts(monitor, pattern, interval_seconds=60) == expected


def test_risk_rule_ignores_the_last_turn_of_a_conversation(create_monitor):
    monitor = create_monitor("- {name: r, when: {risk_above: 0.5}}")
    events = monitor.observe([make_system_turn("sorry", "over", end=True), make_system_turn("sorry", "open")])
    assert [alert.conversation_id for alert in filter_events("alert", events)] == ["open"]


def test_alerts_list_their_turn_ids_and_share_an_episode_id(create_monitor):
    monitor = create_monitor(
        "- {name: r, description: Why, severity: info, when: {emotion: dissatisfied}, count: 2, of_last: 3}"
    )
    firing, resolved = filter_events(
        "alert", monitor.observe(make_user_turn(TEXT_BY_SYMBOL[symbol]) for symbol in "x.xx...")
    )
    assert (firing.turn_ids, resolved.turn_ids) == (["#1", "#3"], ["#1", "#3", "#4"])
    assert firing.id == firing.episode == resolved.episode != resolved.id
    assert (resolved.description, resolved.severity, resolved.reason) == ("Why", "info", "recovered")


@pytest.mark.parametrize(
    ("when", "non_matching_turns", "matching_turn"),
    [
        (
            "emotion: abusive, confidence: 0.8",
            [make_user_turn("maybe idiot"), make_user_turn("wrong")],
            make_user_turn("idiot"),
        ),
        (
            "emotion: [abusive, fearful], confidence: 0.5",
            [make_user_turn("maybe")],
            make_user_turn("maybe scared"),
        ),
        ("elicitor: operator, conduct: impolite", [make_user_turn("wrong")], make_user_turn("idiot")),
        ("mood_below: -0.4", [make_user_turn("wrong")], make_user_turn("wrong")),
        ("mood_above: 0.4", [make_user_turn("thanks")], make_user_turn("thanks")),
        ("trend: falling", [make_user_turn("thanks")], make_user_turn("idiot")),
        ("risk_above: 0.5", [make_system_turn("ok"), make_user_turn("sorry")], make_system_turn("sorry")),
        (
            "risk_above: 0.5, mood_below: -0.2",
            [make_system_turn("sorry"), make_user_turn("wrong")],
            make_system_turn("sorry"),
        ),
        (
            "flags: wants_human",
            [make_user_turn("hello"), make_system_turn("a human")],
            make_user_turn("a human"),
        ),
        ("flags: unsupported_language", [make_user_turn("hello")], make_user_turn(TEXT_BY_SYMBOL["?"])),
        (
            "phrases: [sue, i'll cancel]",
            [make_user_turn("an issue"), make_system_turn("sue")],
            make_user_turn("I’LL\n cancel!"),
        ),
        ("phrases: [c++, 'a.b']", [make_user_turn("c"), make_user_turn("axb")], make_user_turn("in c++ too")),
        ("phrases: 投诉", [make_user_turn("你好")], make_user_turn("我要投诉你们")),
        (
            "phrases: refund, emotion: dissatisfied",
            [make_user_turn("refund"), make_user_turn("wrong")],
            make_user_turn("wrong refund"),
        ),
        (
            "phrases: guarantee, speaker: system",
            [make_user_turn("guarantee")],
            make_system_turn("I guarantee it"),
        ),
    ],
)
def test_rule_fires_only_when_every_condition_matches(
    create_monitor, when, non_matching_turns, matching_turn
):
    monitor = create_monitor(f"- {{name: r, when: {{{when}}}}}")
    assert summarize_alerts(monitor.observe([*non_matching_turns, matching_turn])) == [
        ("r", "firing", [f"#{len(non_matching_turns) + 1}"])
    ]


def test_rule_applies_only_to_conversations_with_its_tags(create_monitor):
    monitor = create_monitor(
        "- {name: r, when: {emotion: abusive}, tags: {queue: [billing, sales], vip: true}}"
    )
    tags = {
        "in": {"queue": "sales", "vip": True},
        "other": {"queue": "it", "vip": True},
        "part": {"queue": "sales"},
    }
    monitor.observe(
        make_user_turn("hello", conversation_id, tags=tags[conversation_id]) for conversation_id in tags
    )
    events = monitor.observe(make_user_turn("idiot", conversation_id) for conversation_id in tags)
    assert [alert.conversation_id for alert in filter_events("alert", events)] == ["in"]


def test_late_turn_outside_the_time_window_is_not_counted(create_monitor):
    monitor = create_monitor("- {name: r, when: {emotion: abusive}, count: 2, within: 1m}")
    events = monitor.observe(make_user_turn("idiot", timestamp=NOW - age) for age in (0, 600, 30))
    assert summarize_alerts(events) == [("r", "firing", ["#1", "#3"])]


@pytest.mark.parametrize(
    ("document", "expected_names"),
    [
        (
            "rules: [{name: own, when: {phrases: a}}]",
            [*BUILTIN_RULE_NAMES, "own"],
        ),
        ("builtin: [abuse, at_risk]\nrules: [{name: abuse, when: {phrases: a}}]", ["at_risk", "abuse"]),
        ("\ufeffbuiltin: false\r\n", []),
    ],
)
def test_builtin_rules_apply_unless_overridden_or_disabled(tmp_path, document, expected_names):
    (tmp_path / "r").write_text(document)
    assert [rule.name for rule in RuleSet(tmp_path / "r").select_rules(MANIFEST)] == expected_names


VALID_RULES = """\
rules:
  - name: first
    when:
      emotion: abusive
  - name: second
    when:
      emotion: dissatisfied
      confidence: 0.5
    count: 2
"""


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("confidence: 0.5", "confidence: 50", "8: confidence: should be less than or equal to 1"),
        ("confidence: 0.5", "confidnce: 0.5", "8: confidnce is not known here: did you mean confidence?"),
        ("confidence: 0.5", "count: 3", "8: count is not known here: it belongs beside when"),
        ("count: 2", "trend: falling", "9: trend is not known here: it belongs under when"),
        ("count: 2", "within: soon", "9: within: should be a duration"),
        ("count: 2", "severity: high", "9: severity: should be 'info', 'warning' or 'critical'"),
        ("count: 2", "count: 2\n    of_last: 1", "5: rules: count is 2, which is more than of_last"),
        ("count: 2", "count: 2\n    count: 3", "10: not valid YAML: found duplicate key"),
        ("    count: 2", "\tcount: 2", "9: not valid YAML"),
        ("name: second", "name: first", "5: there is already a rule named first"),
        ("- name: second", "- severity: info", "5: name is missing"),
        ("emotion: abusive", "speaker: user", "3: when: needs a condition"),
        ("emotion: abusive", "phrases: ['']", "4: phrases: "),
        ("emotion: dissatisfied", "trend: falling", "6: when: confidence needs emotion"),
        ("confidence: 0.5", "risk_above: 0.5", "6: when: only user turns have emotion"),
        ("emotion: dissatisfied", "emotion: angry", "7: emotion: the model fake-1 has no 'angry'"),
        ("emotion: abusive", "flags: wants_refund", "4: flags: the model fake-1 has no 'wants_refund'"),
        ("rules:", "builtin: [abuze]\nrules:", "1: builtin: should be true, false, or a list"),
        (VALID_RULES, "", "1: should start with `rules:`"),
    ],
)
def test_invalid_rules_file_fails_at_startup_with_its_line_number(tmp_path, old_text, new_text, message):
    path = tmp_path / "rules.yaml"
    path.write_text(VALID_RULES.replace(old_text, new_text))
    with pytest.raises(RulesError, match=re.escape(f"{path}:{message}")):
        Monitor(Settings(rules=path), engine=FakeEngine())


def test_modified_file_is_reloaded_and_invalid_file_keeps_the_previous_rules(create_monitor, caplog):
    monitor = create_monitor("- {name: old, when: {emotion: abusive}}")
    path = monitor.settings.rules
    for index, invalidate_file in enumerate(
        [lambda: path.write_text("rules: ["), lambda: path.write_text(""), path.unlink]
    ):
        invalidate_file()
        assert summarize_alerts(monitor.observe(make_user_turn("idiot", index))) == [
            ("old", "firing", ["#1"])
        ]
        assert monitor.rules.error_count == index + 1
    assert "The previous rules remain active" in caplog.text

    path.write_text("builtin: false\nrules: [{name: new, when: {emotion: abusive}}]")
    events = filter_events("alert", monitor.observe(make_user_turn("idiot", 0)))
    assert [(alert.rule, alert.reason) for alert in events] == [("old", "rule_removed"), ("new", None)]
    assert monitor.rules.last_error is None


def test_model_change_that_removes_a_label_is_reported_and_scoring_continues(create_monitor, engine):
    monitor = create_monitor("- {name: r, when: {emotion: abusive}}")
    engine.served_manifest = dataclasses.replace(
        MANIFEST, version="2", heads={"emotion": ["neutral", "satisfied"]}
    )
    assert [event.emotion for event in monitor.observe(make_user_turn("idiot"))] == ["neutral"]
    assert "has no 'abusive'" in monitor.rules.last_error
