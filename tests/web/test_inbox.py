"""Listing and reviewing alerts, and webhook delivery in embedded mode."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

from emowatch import Monitor
from emowatch.errors import VersionConflictError
from emowatch.stores import open_store
from emowatch.web import reviews
from tests.support.dialogue import accept_turns, make_system_turn, make_user_turn
from tests.support.fakes import FakeEngine
from tests.support.servers import wait_until


def test_resolved_alert_keeps_the_status_new(server):
    server.send_turns(
        make_user_turn("idiot"),
        *(make_user_turn("thanks") for _ in range(8)),
        make_system_turn("bye", end=True),
    )
    [alert] = server.list_alerts(status="new")
    assert (alert["resolved"], alert["quote"]["text"]) == ("recovered", "idiot")


def test_review_is_visible_to_other_servers_and_survives_monitor_writes(start_server, store_settings):
    server, other_server = start_server(**store_settings), start_server(**store_settings)
    server.send_turns(make_user_turn("idiot"))
    [alert] = server.list_alerts()
    other_server.review_alert(alert, "acknowledged", note="calling them")
    server.send_turns(make_user_turn("idiot", end=True))
    wait_until(lambda: server.list_alerts(status="acknowledged", rule="abuse"))
    server.review_alert(alert, "closed", name="Ben")
    reviewed_alert = other_server.get_json(f"alerts/{alert['id']}")
    assert (reviewed_alert["status"], reviewed_alert["resolved"]) == ("closed", "ended")
    assert [(review["name"], review["note"]) for review in reviewed_alert["reviews"]] == [
        ("Ana", "calling them"),
        ("Ben", ""),
    ]


def test_alerts_are_sorted_by_severity_and_can_be_filtered(server):
    server.send_turns(make_user_turn("idiot", "a", tags={"queue": "x"}))
    server.advance_clock(1)
    server.send_turns(make_user_turn("human", "b"), make_system_turn("sorry", "c"))
    server.advance_clock(1)
    server.send_turns(make_user_turn("idiot", "d"))
    assert [alert["conversation_id"] for alert in server.list_alerts()] == ["d", "a", "b", "c"]
    assert [len(server.list_alerts(**query)) for query in ({"tag": "queue=x"}, {"severity": "critical"})] == [
        1,
        2,
    ]
    assert server.get_json("alerts")["by_status"] == {"new": 4, "acknowledged": 0, "closed": 0, "false": 0}


def test_review_requires_a_name_a_valid_status_and_an_existing_alert(server):
    server.send_turns(make_user_turn("idiot"))
    path = f"/v1/alerts/{server.list_alerts()[0]['id']}/reviews"
    assert server.post(path, json={"status": "closed", "name": " "}).status_code == 400
    assert "'acknowledged'" in server.post(path, json={"status": "done", "name": "Ana"}).json()["detail"]
    assert (
        server.post("/v1/alerts/other/reviews", json={"status": "closed", "name": "Ana"}).status_code == 404
    )
    lone_surrogate_body = json.dumps({"status": "closed", "name": "Ana", "note": "\ud83d"})
    assert (
        server.post(
            path, content=lone_surrogate_body, headers={"content-type": "application/json"}
        ).status_code
        == 422
    )
    assert server.list_alerts()[0]["reviews"] == []


def test_concurrent_reviews_are_all_saved_and_counted_once(start_server, store_settings):
    server = start_server(**store_settings)
    server.send_turns(make_user_turn("idiot"))
    [alert] = server.list_alerts()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: server.review_alert(alert, "false", name), "ABCD"))
    statistics = server.get_json("trends")["current"]
    assert len(server.list_alerts()[0]["reviews"]) == 4
    assert statistics["false_alerts"] == 1
    assert statistics["acknowledged"] == 1


def test_embedded_webhook_delivery_resumes_after_a_restart(start_server, store_settings, receiver, tmp_path):
    path = tmp_path / "webhooks.yaml"
    path.write_text(f"receivers:\n  - name: pager\n    url: {receiver.url}\n    format: slack\n")
    options = {"webhooks": path, "clock": time.time, **store_settings}
    server = start_server(**options)
    server.send_turns(make_user_turn("idiot", "first"))
    wait_until(lambda: server.service.store.get_bookmark("webhook:pager"))
    receiver.stop()
    server.send_turns(make_user_turn("idiot", "second"), make_user_turn("idiot", "third"))
    wait_until(lambda: 'failures_total{receiver="pager"} 0' not in server.get("/metrics").text)
    server.stop()
    receiver.start()
    server = start_server(**options)
    wait_until(lambda: server.service.store.get_bookmark("webhook:pager") == 3)
    assert [alert["blocks"][1]["elements"][0]["text"] for alert in receiver.get_accepted_payloads()] == [
        f"conversation: {conversation_id}" for conversation_id in ("first", "second", "third")
    ]


def test_embedded_webhook_delivery_skips_alerts_published_by_workers(start_server, receiver, tmp_path):
    path = tmp_path / "webhooks.yaml"
    path.write_text(f"receivers:\n  - name: pager\n    url: {receiver.url}\n    format: slack\n")
    server = start_server(webhooks=path)
    with Monitor(store=open_store(server.service.settings, durable=True), engine=FakeEngine()) as worker:
        worker.mark_published(
            worker.save_batch(accept_turns(make_user_turn("idiot", "by Kafka")), use_outbox=True)
        )
    server.send_turns(make_user_turn("idiot", "by HTTP"))
    wait_until(lambda: server.service.store.get_bookmark("webhook:pager") == 2)
    assert [alert["blocks"][1]["elements"][0]["text"] for alert in receiver.get_accepted_payloads()] == [
        "conversation: by HTTP"
    ]


def test_review_returns_503_if_every_attempt_has_a_version_conflict(server, monkeypatch):
    server.send_turns(make_user_turn("idiot"))
    [alert] = server.list_alerts()
    append_review = Mock(side_effect=VersionConflictError)
    monkeypatch.setattr(server.service.store, "append_review", append_review)
    response = server.post(f"/v1/alerts/{alert['id']}/reviews", json={"status": "closed", "name": "Ana"})
    assert (response.status_code, append_review.call_count) == (503, reviews.MAX_ATTEMPTS)
    assert alert["id"] in response.json()["detail"]
