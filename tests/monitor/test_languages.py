"""The language of events, and the scoring of turns in unsupported languages."""

import dataclasses
import math

import pytest

from emowatch import Monitor
from emowatch.domain.events import parse_event
from emowatch.rules.loader import RulesError
from emowatch.settings import Settings
from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.fakes import MANIFEST, FakeEngine

GERMAN_TEXT = "Der Techniker ist nie erschienen"
FRENCH_TEXT = "Quels sont vos horaires ?"
POLISH_TEXT = "Kurier znowu nie przyjechał"


def make_monitor(languages=("en", "de", "fr"), **settings):
    engine = FakeEngine(dataclasses.replace(MANIFEST, languages=list(languages)))
    return Monitor(Settings(**settings), engine=engine)


def observe_texts(monitor, *texts):
    """Return the events of `texts`. Each is a separate batch, so that the state is stored between them."""
    return [event for text in texts for event in monitor.observe([make_user_turn(text)])]


def test_short_turn_takes_the_users_latest_language():
    events = observe_texts(make_monitor(), "ok", GERMAN_TEXT, "Die rote", "4711", FRENCH_TEXT, "ok")
    assert [event.language for event in events] == [None, "de", "de", "de", "fr", "fr"]
    assert all(event.emotion for event in events)


def test_system_turn_has_its_own_language_and_does_not_change_the_conversations():
    turns = [make_user_turn(GERMAN_TEXT), make_system_turn(FRENCH_TEXT), make_system_turn("ok")]
    assert [event.language for event in make_monitor().observe(turns)] == ["de", "fr", "de"]


def test_alerts_and_the_summary_have_the_language_and_an_ending_clears_it():
    turns = [make_user_turn(GERMAN_TEXT), make_user_turn("Idiot", end=True), make_user_turn("ok")]
    assert [(event.type, event.language) for event in make_monitor().observe(turns)] == [
        *[("emotion", "de")] * 2,
        *[("alert", "de")] * 2,
        ("summary", "de"),
        ("emotion", None),
    ]


def test_english_only_model_scores_no_turn_of_a_german_conversation():
    monitor = make_monitor(["en"])
    events = observe_texts(monitor, GERMAN_TEXT, "Die rote")
    assert [(event.language, event.emotion, event.flags) for event in events] == [
        ("de", None, ["unsupported_language"])
    ] * 2


@pytest.mark.parametrize(
    ("text", "rule"),
    [(f"{POLISH_TEXT} idiot", "abuse"), (f"{POLISH_TEXT} human", "wants_human"), ("idiot", "abuse")],
)
def test_supported_word_in_an_unsupported_conversation_can_raise_an_alert(text, rule):
    _, event, alert = observe_texts(make_monitor(), POLISH_TEXT, text)
    assert (event.language, alert.rule) == ("pl", rule)
    assert "unsupported_language" not in event.flags


@pytest.mark.parametrize("words", ["thanks", "maybe idiot"])
def test_other_scores_of_a_mixed_turn_are_discarded_with_its_memory(words):
    monitor = make_monitor()
    event, _ = observe_texts(monitor, f"{POLISH_TEXT}, paczka zaginęła {words}", GERMAN_TEXT)
    assert (event.emotion, event.mood, event.flags) == (None, 0, ["unsupported_language"])
    assert [inputs[0].memory for inputs in monitor.engine.calls] == [b"", b""]


def test_memory_rebuild_includes_the_turns_that_only_the_new_model_supports():
    monitor = make_monitor(["en"])
    observe_texts(monitor, "Where is my parcel?", POLISH_TEXT, GERMAN_TEXT)
    engine = monitor.engine
    engine.served_manifest = dataclasses.replace(MANIFEST, version="2", languages=["en", "de"])
    engine.calls.clear()
    (event,) = observe_texts(monitor, "Is it lost?")
    assert event.model == "fake-2"
    assert [inputs[0].text for inputs in engine.calls] == ["Where is my parcel?", GERMAN_TEXT, "Is it lost?"]


@pytest.mark.parametrize(
    ("condition", "expected_texts"),
    [
        ("language: de", [GERMAN_TEXT]),
        ("language: [fr, pl]", [FRENCH_TEXT, POLISH_TEXT]),
        ("language: [fr, pl], emotion: neutral", [FRENCH_TEXT]),
        ("language: no", ["Jeg får ikke logget inn på kontoen min lenger"]),
    ],
)
def test_rule_selects_turns_by_language(tmp_path, condition, expected_texts):
    path = tmp_path / "rules.yaml"
    path.write_text(f"rules: [{{name: selected, when: {{{condition}}}}}]")
    texts = ["ok", GERMAN_TEXT, FRENCH_TEXT, POLISH_TEXT, "Jeg får ikke logget inn på kontoen min lenger"]
    events = make_monitor(rules=path).observe([make_user_turn(text, text) for text in texts])
    assert [event.conversation_id for event in events if event.type == "alert"] == expected_texts


def test_rule_with_a_language_that_is_not_an_iso_639_1_code_is_rejected(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text("rules: [{name: selected, when: {language: German}}]")
    with pytest.raises(RulesError, match="language"):
        observe_texts(make_monitor(rules=path), "ok")


def test_event_without_a_language_parses():
    (event,) = observe_texts(make_monitor(), GERMAN_TEXT)
    assert parse_event(event.model_dump_json(exclude={"language"})).language is None


def test_language_bias_multiplies_the_odds_of_an_emotion_in_that_language_only():
    def get_odds(text, calibration):
        manifest = dataclasses.replace(MANIFEST, languages=["en", "de", "fr"], calibration=calibration)
        [event] = observe_texts(Monitor(Settings(), engine=FakeEngine(manifest)), text)
        assert sum(event.probabilities.values()) == pytest.approx(1, abs=1e-3)
        return event.probabilities["dissatisfied"] / event.probabilities["neutral"]

    calibration = {"languages": {"de": {"dissatisfied": math.log(4)}}}
    assert get_odds(GERMAN_TEXT, calibration) == pytest.approx(4 * get_odds(GERMAN_TEXT, {}), rel=0.01)
    assert get_odds(FRENCH_TEXT, calibration) == get_odds(FRENCH_TEXT, {})
