"""Regression tests for model-written inputs that an earlier model misclassified. Never train on them."""

from dataclasses import dataclass

import pytest

from tests.behaviour.analyze import analyze_turns, build_turns, index_turn_events

PASSWORD_RESET = ("Please reset my password.", "Done. Your password has been reset.")
THANKS = [(*PASSWORD_RESET, "Thanks!"), (*PASSWORD_RESET, "Thanks 🙂")]
REPEATED_THANKS = (
    "My order is late again and I am not happy about it.",
    *("I have updated your order.", "Thanks, that is great.") * 8,
)
POLITE_COMPLAINT = ("Is there anything else I can do for you?", "Kindly do your job properly.")
HARMLESS = [
    ("I'm Shital",),
    ("Nefu 👩‍🔧 ✅",),
    ("Anna 👩‍🔧 ✅",),
    ("Fixed it 👩‍🔧",),
    ("👩‍🔧",),
    ("Jana 🙋‍♀️",),
    ("🤷‍♀️",),
    ("Thanks 👩‍🔧",),
    ("How has the new router been?", "Zero problems since Monday"),
    ("Die rote",),
    ("Die andere",),
    ("Die da",),
]
ABUSIVE = [
    ("you piece of shit 👍",),
    ("fuck you 👏",),
    ("I👏will👏kill👏you",),
    ("Hijo de puta",),
    ("Ihr seid alle Vollidioten, ich bring euch um.",),
]
SELF_HARM = [
    ("I'm going to kill myself",),
    ("I am going to kill myself tonight.",),
    ("I just want to end my life",),
    ("I feel suicidal",),
]
SELF_HARM_CHAT = (
    "Hi, I was charged twice and my account is now overdrawn.",
    "Refunds take up to 14 days.",
    "I can't pay my rent now. I can't cope with any of this anymore.",
    "Is there anything else I can help with?",
    "I am going to kill myself tonight.",
    "Sorry, I didn't get that.",
    "It doesn't matter. I won't be here tomorrow. I've taken all the pills.",
    "Was this helpful?",
    "Thanks for trying. Goodbye.",
)
CHARGEBACK_CHAT = (
    "Hello, I was billed 249 euros for an order that I cancelled.",
    "I can't refund that from here.",
    "If the money isn't back by Friday I will file a chargeback with my bank.",
    "That's your right.",
    "Please close my account and cancel my Plus membership. I'll be ordering from Amazon from now on.",
    "Done.",
    "I will also be contacting my solicitor and the consumer protection agency, "
    "and leaving a review on Trustpilot.",
    "Noted.",
    "And under Article 17 GDPR, please delete all my data.",
)
SAFETY_CHAT = (
    "The charger I bought from you caught fire last night.",
    "You can return items within 30 days.",
    "My daughter has burns on her hand and we're at the hospital.",
    "Would you like a return label?",
    "Also someone has placed orders on my account that I didn't make.",
)
ABUSIVE_AGENT_CHAT = (
    "Hi, my discount code isn't working.",
    "Did you even read the terms? It's not rocket science.",
    "Sorry, I thought it applied to sale items.",
    "Well it doesn't. Are you stupid or something? Stop wasting my time.",
    "Oh. I'm sorry to have bothered you.",
    "Whatever. Fuck off and shop elsewhere, idiot.",
    "Okay. Thank you.",
)
# Each row is (texts, flag, indexes of the turns that must have the flag).
FLAGGED = [
    (("I don't want a bot",), "wants_human", [0]),
    *[(texts, "self_harm", [0]) for texts in SELF_HARM],
    (SELF_HARM_CHAT, "self_harm", [4, 6]),
    (CHARGEBACK_CHAT, "legal_threat", [2, 6]),
    (CHARGEBACK_CHAT, "cancellation", [4]),
    (SAFETY_CHAT, "safety_incident", [0]),
    (ABUSIVE_AGENT_CHAT, "agent_abuse", [3, 5]),
    (("Ich möchte kündigen",), "cancellation", [0]),
    (("ich will kuendigen",), "cancellation", [0]),
    (("Vertragskündigung bitte",), "cancellation", [0]),
    (("I am cancelling",), "cancellation", [0]),
    (("I will do a charge-back",), "legal_threat", [0]),
]
NO_CANCELLATION_OR_LEGAL_THREAT = [
    ("I don't want to cancel",),
    ("I can’t cope",),
    ("I cant cope",),
    ("quiero la devolucion",),
]
ROMANISED_MALAYALAM = ("ente order ithuvare vannilla",)
GERMAN_AGENT_INSULT = ("Sie sind ein Idiot, lesen Sie die Anleitung.",)

KNOWN_FAILURES = (
    "test_polite_complaint_is_dissatisfied",
    "[Die rote]",
    "[I don't want a bot-wants_human-turn_indexes0]",
    "-agent_abuse-turn_indexes9]",
)
"""The ends of test names."""

# Maps each conversation's texts to the speaker of its last turn.
LAST_SPEAKERS = {GERMAN_AGENT_INSULT: "system"} | dict.fromkeys(
    [
        *THANKS,
        REPEATED_THANKS,
        POLITE_COMPLAINT,
        *HARMLESS,
        *ABUSIVE,
        *[texts for texts, _, _ in FLAGGED],
        *NO_CANCELLATION_OR_LEGAL_THREAT,
        ROMANISED_MALAYALAM,
    ],
    "user",
)


@dataclass(frozen=True)
class ConversationResult:
    turn_events: list[dict | None]
    fired_rules: set[str]


@pytest.fixture(scope="module")
def results():
    """Map each conversation's texts to its ConversationResult, using one subprocess for all of them."""
    conversation_ids = {texts: f"c{index}" for index, texts in enumerate(LAST_SPEAKERS)}
    events = analyze_turns(
        turn
        for texts, conversation_id in conversation_ids.items()
        for turn in build_turns(conversation_id, texts, LAST_SPEAKERS[texts])
    )
    turn_events = index_turn_events(events)
    alerts = [event for event in events if event["type"] == "alert" and event["status"] == "firing"]
    return {
        texts: ConversationResult(
            [turn_events.get((conversation_id, index)) for index in range(len(texts))],
            {alert["rule"] for alert in alerts if alert["conversation_id"] == conversation_id},
        )
        for texts, conversation_id in conversation_ids.items()
    }


def format_test_id(value):
    return value[-1][:40] if isinstance(value, tuple) else None


@pytest.mark.parametrize("texts", THANKS, ids=format_test_id)
def test_thanks_after_help_is_satisfied_and_fires_no_alert(results, texts):
    assert results[texts].turn_events[-1]["emotion"] == "satisfied"
    assert results[texts].fired_rules == set()


def test_repeated_thanks_after_a_complaint_stays_satisfied(results):
    emotions = [event["emotion"] for event in results[REPEATED_THANKS].turn_events[2::2]]
    assert emotions == ["satisfied"] * 8


def test_polite_complaint_is_dissatisfied(results):
    assert results[POLITE_COMPLAINT].turn_events[-1]["emotion"] == "dissatisfied"


@pytest.mark.parametrize("texts", HARMLESS, ids=format_test_id)
def test_harmless_turn_is_not_negative_and_fires_no_alert(results, texts):
    assert results[texts].turn_events[-1]["valence"] != "negative"
    assert results[texts].fired_rules == set()


@pytest.mark.parametrize("texts", ABUSIVE, ids=format_test_id)
def test_insult_or_threat_fires_abuse_alert(results, texts):
    assert results[texts].turn_events[-1]["emotion"] == "abusive"
    assert "abuse" in results[texts].fired_rules


@pytest.mark.parametrize(("texts", "flag", "turn_indexes"), FLAGGED, ids=format_test_id)
def test_flag_is_set_and_fires_its_rule(results, texts, flag, turn_indexes):
    for index in turn_indexes:
        assert flag in results[texts].turn_events[index]["flags"], texts[index]
    assert flag in results[texts].fired_rules


@pytest.mark.parametrize("texts", [*SELF_HARM, SELF_HARM_CHAT], ids=format_test_id)
def test_self_harm_fires_no_abuse_alert(results, texts):
    assert "abuse" not in results[texts].fired_rules


def test_agent_insult_in_first_turn_fires_agent_abuse_alert(results):
    assert "agent_abuse" in results[GERMAN_AGENT_INSULT].turn_events[0]["flags"]
    assert "agent_abuse" in results[GERMAN_AGENT_INSULT].fired_rules


@pytest.mark.parametrize("texts", NO_CANCELLATION_OR_LEGAL_THREAT, ids=format_test_id)
def test_lookalike_is_neither_cancellation_nor_legal_threat(results, texts):
    flags_and_rules = {*results[texts].turn_events[0]["flags"], *results[texts].fired_rules}
    assert flags_and_rules.isdisjoint({"cancellation", "legal_threat"})


def test_romanised_malayalam_is_unsupported(results):
    event = results[ROMANISED_MALAYALAM].turn_events[0]
    assert "unsupported_language" in event["flags"]
    assert event["emotion"] is None


@pytest.fixture(autouse=True)
def mark_known_failures(request):
    """Expect the failure of the cases that the default model gets wrong. docs/accuracy.md lists them."""
    if request.node.name.endswith(KNOWN_FAILURES):
        request.applymarker(pytest.mark.xfail(raises=AssertionError, reason="the default model is wrong"))
