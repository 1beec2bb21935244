"""Listing, searching, loading and expiring conversations."""

import pytest

from emowatch.web import conversation_index
from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.servers import wait_until

SECONDS_PER_DAY = 86400


def test_conversations_are_sorted_by_new_alert_severity_then_by_mood(server):
    server.send_turns(
        make_user_turn("thanks", "happy"),
        *(make_user_turn("scared", "gloomy") for _ in range(5)),
        make_user_turn("hello", "calm"),
        make_user_turn("a human, please", "warning"),
        make_user_turn("idiot", "critical"),
        make_user_turn("thanks", "critical"),
    )
    assert server.list_conversation_ids() == ["critical", "warning", "gloomy", "calm", "happy"]
    assert server.list_conversation_ids(limit=2, offset=1) == ["warning", "gloomy"]
    page = server.get_json("conversations")
    assert page["totals"] == {
        "open": 5,
        "unhappy": 1,
        "new_alerts": {"info": 0, "warning": 1, "critical": 1},
    }
    first_summary = page["conversations"][0]
    assert first_summary["quote"]["text"] == "idiot"
    assert first_summary["quote"]["abusive"] is True
    assert len(first_summary["moods"]) == 2
    server.review_alert(server.list_alerts(rule="abuse")[0], "acknowledged")
    assert server.list_conversation_ids()[:2] == ["warning", "gloomy"]


def test_filters_and_search_select_matching_conversations(server):
    server.send_turns(
        make_user_turn("My KETTLE is wrong", "a-1", tags={"queue": "returns", "plan": "a=b"}),
        make_user_turn("idiot", "a-12", tags={"queue": "billing"}),
        make_user_turn("the kettle came, thanks", "b", tags={"queue": "returns"}, end=True),
    )
    assert (
        server.list_conversation_ids(tag=["queue=returns", "plan=a=b"])
        == server.list_conversation_ids(emotion="dissatisfied")
        == ["a-1"]
    )
    assert server.list_conversation_ids(alert="abuse") == server.list_conversation_ids(alert="*") == ["a-12"]
    assert server.list_conversation_ids(q="kettle") == ["a-1", "b"]
    assert server.list_conversation_ids(q="thanks Kettle") == ["b"]
    assert server.list_conversation_ids(q="a-1") == ["a-1", "a-12"]
    assert server.list_conversation_ids(q="kettle", state="open") == ["a-1"]
    assert server.get_json("filters") == {
        "tags": {"plan": ["a=b"], "queue": ["billing", "returns"]},
        "rules": ["abuse"],
    }
    assert server.get("/v1/conversations?tag=queue").status_code == 400


def test_conversation_includes_predictions_slots_evidence_and_chat_url(start_server):
    server = start_server(chat_url="https://desk.example/{tags.queue}/{conversation_id}")
    server.send_turns(
        make_user_turn("hello", "c/1", turn_id="1", tags={"queue": "a b"}),
        make_system_turn("sorry", "c/1", turn_id="1", state={"day": "monday"}),
        make_user_turn("idiot", "c/1", turn_id="2", state={"day": "monday"}),
        make_user_turn("idiot", "c/1", turn_id="3", end=True),
    )
    conversation = server.get_conversation("c/1")
    rules_by_alert_id = {alert["id"]: alert["rule"] for alert in conversation["alerts"]}
    assert [
        [rules_by_alert_id[alert_id] for alert_id in turn["evidence_for"]] for turn in conversation["turns"]
    ] == [
        [],
        ["at_risk"],
        ["abuse", "dissatisfaction"],
        ["abuse", "dissatisfaction"],
    ]
    assert [turn["state"] for turn in conversation["turns"]] == [None, {"day": "monday"}, None, None]
    assert (conversation["turns"][1]["risk"], conversation["turns"][2]["elicitor"]) == (0.9, "operator")
    assert (conversation["open"], conversation["state"]) == (False, {"day": "monday"})
    assert conversation["chat_url"] == "https://desk.example/a%20b/c%2F1"
    assert server.get_json("conversations/c%2F1", last=1)["earlier"] == 3


def test_ids_with_special_characters_can_be_loaded(server):
    for conversation_id in ["a/../b/", "100% sure?#", "naïve 😠", "line\nbreak\n", "x" * 512]:
        server.send_turns(make_user_turn("hello", conversation_id))
        assert server.get_conversation(conversation_id)["conversation_id"] == conversation_id
    assert server.get("/v1/conversations/unknown").status_code == 404


@pytest.mark.parametrize("restarted", [False, True])
def test_transcript_expires_after_one_day_or_30_days_with_an_alert(start_server, store_settings, restarted):
    server = start_server(**store_settings)
    server.send_turns(
        make_user_turn("hello", "calm", end=True), make_user_turn("idiot"), make_user_turn("thanks", end=True)
    )
    server.advance_clock(29 * SECONDS_PER_DAY)
    if restarted:
        server.stop()
        server = start_server(clock=server.clock, **store_settings)
    wait_until(lambda: server.list_conversation_ids(state="all") == ["c"])
    assert (len(server.get_conversation()["turns"]), len(server.list_alerts(status="new"))) == (2, 1)
    server.advance_clock(SECONDS_PER_DAY + 1)
    wait_until(lambda: server.list_conversation_ids(state="all") == [])
    assert (server.list_alerts(), server.service.store.list_recent_conversations(10)) == ([], [])
    assert server.get_json("trends", days=40)["current"]["alerts"] == 1


def test_large_batch_is_listed_as_soon_as_its_request_returns(start_server, store_settings):
    server = start_server(**store_settings)
    server.send_turns(*(make_user_turn("hello", f"c{index}") for index in range(450)))
    assert server.get_json("conversations")["total"] == 450


def test_oldest_ended_conversations_are_evicted_unless_they_have_alerts(server, monkeypatch):
    monkeypatch.setattr(conversation_index, "MAX_ENDED_CONVERSATIONS", 1)
    server.send_turns(
        make_user_turn("idiot", "alerted", end=True),
        make_user_turn("hi", "old", end=True),
        make_user_turn("hi", "new", end=True),
    )
    assert server.list_conversation_ids(state="ended") == ["alerted", "new"]
    assert server.get_conversation("old")["turns"][0]["text"] == "hi"
