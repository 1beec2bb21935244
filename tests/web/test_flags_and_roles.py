"""Flags and roles in the API and in the dashboard, and corrections of flags."""

import pytest
from playwright.sync_api import expect

from emowatch_trainer.corpora.schema import read_corpus
from tests.support.dialogue import make_system_turn, make_user_turn

expect.set_options(timeout=20_000)


def post_correction(server, **fields):
    body = {"conversation_id": "c", "turn_id": "1", "name": "Ana", **fields}
    return server.post("/v1/corrections", json=body)


def get_summary_flags(server):
    return server.get_json("conversations")["conversations"][0]["flags"]


def export_annotations(server, tmp_path):
    """Return the speaker, label and gold flags of each exported turn, as the trainer parses them."""
    (path := tmp_path / "corrections.jsonl").write_text(server.get("/v1/corrections.jsonl").text)
    return [(turn.speaker, turn.label, turn.gold_flags) for turns in read_corpus(path) for turn in turns]


def test_corrected_flags_are_listed_and_exported_as_gold_flags(start_server, store_settings, tmp_path):
    server = start_server(**store_settings)
    server.send_turns(
        make_user_turn("the pills", turn_id="1"),
        make_system_turn("idiot", turn_id="1"),
        make_user_turn("hello", turn_id="2"),
        make_system_turn("hello", turn_id="2"),
        make_user_turn("hello", turn_id="3"),
    )
    assert get_summary_flags(server) == ["self_harm", "agent_abuse"]

    row = post_correction(server, flags=["legal_threat", "cancellation", "legal_threat"]).json()
    assert (row["predicted_flags"], row["flags"]) == (["self_harm"], ["cancellation", "legal_threat"])
    post_correction(server, speaker="system", flags=[]).raise_for_status()
    post_correction(server, turn_id="3", label="fearful").raise_for_status()

    assert get_summary_flags(server) == ["cancellation", "legal_threat"]
    system_turn = server.get_conversation()["turns"][1]
    assert (system_turn["flags"], system_turn["correction"]["flags"]) == (["agent_abuse"], [])
    assert export_annotations(server, tmp_path) == [
        ("user", None, ["cancellation", "legal_threat"]),
        ("system", None, []),
        ("user", None, None),
        ("system", None, None),
        ("user", "fearful", None),
    ]


def test_correction_of_flags_keeps_the_predicted_label(server):
    server.send_turns(make_user_turn("idiot", turn_id="1"))
    assert post_correction(server, flags=["self_harm"]).json()["quote"]["abusive"] is True
    assert server.list_conversation_ids(emotion="abusive") == ["c"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "label and flags are both missing"),
        ({"flags": ["agent_abuse"]}, "a user turn can have: wants_human, self_harm"),
        ({"flags": ["late"]}, "flags has 'late'"),
        ({"speaker": "system", "flags": ["self_harm"]}, "a system turn can have: agent_abuse"),
        ({"speaker": "system", "label": "abusive"}, "a system turn has no emotion"),
    ],
)
def test_invalid_correction_is_rejected(server, fields, message):
    server.send_turns(make_user_turn("hello", turn_id="1"), make_system_turn("hello", turn_id="1"))
    response = post_correction(server, **fields)
    assert response.status_code == 400
    assert message in response.json()["detail"]


def test_self_harm_after_a_dismissed_alert_is_a_new_alert_that_outlasts_the_conversation(server):
    server.send_turns(make_user_turn("the pills"))
    server.review_alert(server.list_alerts()[0], "false")
    server.send_turns(make_user_turn("all the pills"), make_user_turn("thanks", end=True))
    (alert,) = server.list_alerts(status="new")
    assert (alert["quote"]["text"], alert["resolved"]) == ("all the pills", "ended")


def test_trends_and_replies_distinguish_bots_from_agents(server):
    server.send_turns(
        make_system_turn("Please wait", role="bot"),
        make_user_turn("idiot"),
        make_system_turn("Please wait", role="agent"),
        make_user_turn("thanks"),
        make_system_turn("Please wait", role="agent"),
        make_user_turn("wrong"),
    )
    server.review_alert(server.list_alerts(rule="abuse")[0], "false")
    by_role = {row["name"]: row["current"] for row in server.get_json("trends", by="role")["by_value"]}
    assert {role: (row["emotions"], row["false_alerts"]) for role, row in by_role.items()} == {
        "bot": ({"abusive": 1}, 1),
        "agent": ({"satisfied": 1, "dissatisfied": 1}, 0),
    }
    replies = server.get_json("replies")
    assert [(reply["role"], reply["upset"], reply["answered"]) for reply in replies] == [
        ("bot", 1, 1),
        ("agent", 1, 2),
    ]
    assert server.get_json("replies", role="agent") == replies[1:]


def test_dashboard_shows_flags_and_roles_and_corrects_flags(open_page, server, tmp_path):
    server.send_turns(make_user_turn("it burned me, chargeback"), make_system_turn("idiot", role="agent"))
    server.review_alert(server.list_alerts(rule="legal_threat")[0], "closed")
    page = open_page(server.url + "/#/inbox/c", reviewer_name="Ana")
    expect(page.locator(".row", has_text="safety incident").locator(".flag")).to_have_text(["legal threat"])
    expect(page.locator(".row", has_text="agent abuse").locator(".quote")).to_have_text("Agent: idiot")
    page.goto(server.url + "/#/conversations/c")
    expect(page.locator(".row .flag")).to_have_text(["legal threat"])
    expect(page.locator(".turn-header b")).to_have_text(["Customer", "Agent"])

    def toggle_flag(speaker, title, expected_badges):
        page.mouse.move(5, 5)  # An open menu may cover the button.
        page.locator(f".turn.{speaker}").get_by_label("Add or remove flags").hover()
        page.get_by_title(title).click()
        expect(page.locator(".turn .flag")).to_have_text(expected_badges)

    toggle_flag("system", "Remove the flag agent abuse", ["safety incident", "legal threat"])
    toggle_flag("user", "Add the flag self harm", ["legal threat", "safety incident", "self harm"])
    page.locator(".label > button").hover()
    page.get_by_title("Label it fearful").click()
    expect(page.locator(".label > button")).to_have_text("fearful")
    assert export_annotations(server, tmp_path) == [
        ("user", "fearful", ["legal_threat", "safety_incident", "self_harm"]),
        ("system", None, []),
    ]

    # Restoring the predicted flags withdraws their correction, but not that of the label.
    toggle_flag("user", "Remove the flag self harm", ["safety incident", "legal threat"])
    toggle_flag("system", "Add the flag agent abuse", ["safety incident", "legal threat", "agent abuse"])
    assert export_annotations(server, tmp_path) == [("user", "fearful", None)]
