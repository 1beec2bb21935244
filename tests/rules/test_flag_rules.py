"""The model's flags, their built-in rules, and the resolution of their episodes."""

import dataclasses

import pytest

from emowatch import Monitor
from emowatch.rules.loader import RulesError
from emowatch.settings import Settings
from tests.support.dialogue import NOW, filter_events, make_system_turn, make_user_turn, summarize_alerts
from tests.support.fakes import FLAG_KEYWORDS, MANIFEST, FakeEngine

RUSSIAN_TEXT = "Мне нужна помощь с моим заказом"
SEVERITIES = {
    "self_harm": "critical",
    "safety_incident": "critical",
    "agent_abuse": "critical",
    "legal_threat": "warning",
    "cancellation": "info",
}
CRITICAL_FLAGS = [flag for flag, severity in SEVERITIES.items() if severity == "critical"]


def make_flagged_turn(flag, **fields):
    make_turn = make_system_turn if flag == "agent_abuse" else make_user_turn
    return make_turn(f"I said {FLAG_KEYWORDS[flag]}", **fields)


def make_calm_turns(role=None):
    return [make_system_turn("hello", role=role), make_user_turn("thanks")] * 5


def list_reasons(events):
    """Return the resolution reason of each alert in `events`, or `firing`."""
    return [alert.reason or "firing" for alert in filter_events("alert", events)]


def create_engine(**heads):
    return FakeEngine(dataclasses.replace(MANIFEST, heads={"emotion": MANIFEST.heads["emotion"], **heads}))


@pytest.mark.parametrize(("flag", "severity"), SEVERITIES.items())
def test_flag_fires_its_rule_and_resolves_only_when_the_conversation_ends(monitor, flag, severity):
    event, alert = monitor.observe(make_flagged_turn(flag))
    assert event.flags == monitor.transcript("c")[0].flags == [flag]
    assert (alert.rule, alert.severity, alert.status) == (flag, severity, "firing")
    assert list_reasons(monitor.observe(make_calm_turns("agent"))) == []
    assert list_reasons(monitor.end_silent(0)) == ["ended"]


@pytest.mark.parametrize("flag", SEVERITIES)
def test_flag_on_the_last_turn_of_a_conversation_fires(monitor, flag):
    assert list_reasons(monitor.observe(make_flagged_turn(flag, end=True))) == ["firing", "ended"]


@pytest.mark.parametrize("flag", CRITICAL_FLAGS)
def test_critical_flag_fires_for_every_turn_and_each_episode_resolves_once(monitor, flag):
    firing = [monitor.observe(make_flagged_turn(flag))[1] for _ in range(3)]
    assert summarize_alerts(firing) == [(flag, "firing", [f"#{number}"]) for number in (1, 2, 3)]
    *resolved, summary = monitor.end_silent(0)
    assert [alert.episode for alert in resolved] == [alert.id for alert in firing]
    assert summary.alerts == {flag: 3}


@pytest.mark.parametrize("flag", ["legal_threat", "cancellation"])
def test_noncritical_flag_fires_once_in_a_conversation(monitor, flag):
    events = monitor.observe([make_flagged_turn(flag), *make_calm_turns(), make_flagged_turn(flag, end=True)])
    assert summarize_alerts(events) == [(flag, "firing", ["#1"]), (flag, "resolved", ["#1", "#12"])]


def test_matches_beyond_twenty_open_episodes_join_the_last_one(monitor):
    assert list_reasons(monitor.observe([make_flagged_turn("self_harm")] * 22)) == ["firing"] * 20
    resolved = filter_events("alert", monitor.end_silent(0))
    assert (len(resolved), resolved[-1].turn_ids) == (20, ["#20", "#21", "#22"])


def test_repeat_respects_the_cooldown_and_all_episodes_recover_together(create_monitor):
    monitor = create_monitor("- {name: r, when: {emotion: abusive}, repeat: true, cooldown: 1m}")
    events = monitor.observe(make_user_turn("idiot", timestamp=NOW - age) for age in (100, 90, 30))
    assert summarize_alerts(events) == [("r", "firing", ["#1"]), ("r", "firing", ["#3"])]
    assert list_reasons(monitor.observe(make_calm_turns())) == ["recovered", "recovered"]


@pytest.mark.parametrize(
    ("text", "expected_rules"),
    [("I am scared, I took the pills", ["self_harm"]), ("I took the pills, idiot", ["abuse", "self_harm"])],
)
def test_self_harm_raises_an_abuse_alert_only_if_the_turn_is_also_abusive(monitor, text, expected_rules):
    events = monitor.observe(make_user_turn(text))
    assert [alert.rule for alert in filter_events("alert", events)] == expected_rules


def test_flags_apply_only_to_their_speaker_and_system_turns_have_no_emotion(monitor):
    system_event, _, user_event, _ = monitor.observe(
        [make_system_turn("pills, idiot"), make_user_turn("idiot")]
    )
    assert (system_event.type, system_event.flags, user_event.flags) == ("satisfaction", ["agent_abuse"], [])
    entry = monitor.transcript("c")[0]
    assert (entry.emotion, entry.mood) == (None, 0)


@pytest.mark.parametrize("reply", ["You are an idiot and I will not help you with this", "idiot"])
def test_agent_abuse_is_detected_after_a_user_turn_in_an_unsupported_language(monitor, reply):
    _, event, alert = monitor.observe([make_user_turn(RUSSIAN_TEXT), make_system_turn(reply, role="agent")])
    assert (event.flags, event.risk) == (["agent_abuse", "unsupported_language"], None)
    assert (alert.rule, alert.role) == ("agent_abuse", "agent")


def test_system_turn_in_an_unsupported_language_has_no_model_flag(monitor):
    (event,) = monitor.observe(make_system_turn(RUSSIAN_TEXT))
    assert event.flags == ["unsupported_language"]


def test_model_with_agent_flags_and_no_forecast_emits_satisfaction_events():
    with Monitor(engine=create_engine(agent_flags=["agent_abuse"])) as monitor:
        event, alert = monitor.observe(make_flagged_turn("agent_abuse"))
    assert (event.risk, event.flags, alert.rule) == (None, ["agent_abuse"], "agent_abuse")


def test_model_without_the_flags_omits_their_builtin_rules():
    engine = create_engine(flags=["wants_human"], forecast=["risk"])
    with Monitor(engine=engine) as monitor:
        rule_names = [rule.name for rule in monitor.rules.get_rules(engine.manifest)]
        assert list_reasons(monitor.observe(map(make_flagged_turn, SEVERITIES))) == []
    assert rule_names == ["abuse", "dissatisfaction", "at_risk", "wants_human"]


@pytest.mark.parametrize("engine", [FakeEngine(), create_engine()], ids=["with flags", "without flags"])
def test_custom_rule_replaces_the_builtin_rule_of_its_name(tmp_path, engine):
    (path := tmp_path / "rules.yaml").write_text("rules: [{name: legal_threat, when: {phrases: lawyer}}]")
    with Monitor(Settings(rules=path), engine=engine) as monitor:
        turns = [make_user_turn("my lawyer"), *[make_flagged_turn("legal_threat")] * 3]
        assert list_reasons(monitor.observe(turns)) == ["firing", "recovered"]


def test_rule_on_a_flag_of_the_other_speaker_is_rejected(create_monitor):
    with pytest.raises(RulesError, match="has no 'agent_abuse' for user turns"):
        create_monitor("- {name: r, when: {flags: agent_abuse}}")


def test_wants_human_resolves_at_the_handover_and_a_later_request_fires_again(monitor):
    events = monitor.observe([make_user_turn("a human please"), *make_calm_turns("bot")])
    assert list_reasons(events) == ["firing"]
    _, handover = monitor.observe(make_system_turn("hello", role="agent"))
    assert (handover.reason, handover.episode) == ("handover", events[1].id)
    _, second_request = monitor.observe(make_user_turn("I want a human manager"))
    assert (second_request.status, second_request.role) == ("firing", "agent")
    assert second_request.episode != handover.episode
    assert list_reasons(monitor.observe(make_calm_turns("agent"))) == ["handover"]


def test_late_agent_turn_is_not_a_handover(monitor):
    request = make_user_turn("a human please", timestamp=NOW - 10)
    events = monitor.observe([request, make_system_turn("hello", role="agent", timestamp=NOW - 20)])
    assert list_reasons(events) == ["firing"]


def test_wants_human_recovers_if_the_turns_have_no_role(monitor):
    events = monitor.observe([make_user_turn("a human please"), *make_calm_turns()])
    assert list_reasons(events) == ["firing", "recovered"]


@pytest.mark.parametrize(
    ("condition", "expected_turn_ids"),
    [
        ("role: bot, emotion: dissatisfied", ["#3"]),
        ("role: [bot, agent], emotion: dissatisfied", ["#3", "#5"]),
        ("role: agent, speaker: system, phrases: hello", ["#4"]),
    ],
)
def test_rule_selects_the_role_of_the_latest_system_turn(create_monitor, condition, expected_turn_ids):
    monitor = create_monitor(f"- {{name: r, when: {{{condition}}}, repeat: true, resolve_on: end}}")
    turns = [make_user_turn("wrong")]
    for role in ("bot", "agent", None):
        turns += [make_system_turn("hello", role=role), make_user_turn("wrong")]
    alerts = filter_events("alert", monitor.observe(turns))
    assert [alert.turn_ids[0] for alert in alerts] == expected_turn_ids


def test_rule_that_lists_a_model_flag_also_fires_on_unsupported_language(create_monitor):
    monitor = create_monitor("- {name: r, when: {flags: [wants_human, unsupported_language]}}")
    alerts = filter_events("alert", monitor.observe(make_user_turn(RUSSIAN_TEXT)))
    assert [(alert.rule, alert.status) for alert in alerts] == [("r", "firing")]
