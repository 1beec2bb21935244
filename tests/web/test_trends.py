"""Trends, their CSV export and reply statistics."""

import csv
import dataclasses
import io
from datetime import UTC, datetime

import pytest

from emowatch import Monitor
from emowatch.model.manifest import EmotionLabel
from emowatch.monitor import trend_counts
from emowatch.stores import open_store
from tests.support.dialogue import accept_turns, make_system_turn, make_user_turn
from tests.support.fakes import MANIFEST, FakeEngine

SECONDS_PER_DAY = 86400


def test_trends_compare_two_periods_by_tag_and_by_rule(start_server, store_settings):
    server = start_server(**store_settings)
    last_week_time, billing_tags = server.clock.now - 7 * SECONDS_PER_DAY, {"queue": "billing"}
    server.send_turns(
        make_user_turn("thanks", "old", timestamp=last_week_time, tags=billing_tags),
        make_user_turn("thanks", "too old", timestamp=last_week_time - 7 * SECONDS_PER_DAY),
        make_user_turn("idiot", "a", tags=billing_tags),
        make_user_turn("idiot", "b", tags={"queue": "returns"}),
        make_user_turn("hello", "a"),
    )
    alerts = {alert["conversation_id"]: alert for alert in server.list_alerts()}
    server.advance_clock(30)
    server.review_alert(alerts["a"], "acknowledged")
    server.review_alert(alerts["b"], "new", note="whose is this?")
    server.advance_clock(60)
    for conversation_id, status in [("a", "false"), ("b", "false"), ("b", "new"), ("b", "closed")]:
        server.review_alert(alerts[conversation_id], status)
    trends = server.get_json("trends", by="queue")
    assert trends["current"] == {
        "user_turns": 3,
        "unsupported_language": 0,
        "emotions": {"abusive": 2, "neutral": 1},
        "alerts": 2,
        "false_alerts": 1,
        "acknowledged": 2,
        "seconds_to_acknowledge": 60,
    }
    assert (trends["previous"]["emotions"], trends["tags"]) == ({"satisfied": 1}, ["language", "queue"])
    assert [day["figures"]["user_turns"] for day in trends["days"]] == [0] * 6 + [1] + [0] * 6 + [3]
    assert [(item["name"], item["current"]["seconds_to_acknowledge"]) for item in trends["by_value"]] == [
        ("billing", 30),
        ("returns", 90),
    ]
    [rule] = server.get_json("trends", by="queue", value="returns")["by_rule"]
    assert (rule["name"], rule["current"]["alerts"], rule["current"]["false_alerts"]) == ("abuse", 1, 0)


def test_trends_group_and_filter_by_language_and_count_unsupported_turns(start_server, store_settings):
    server = start_server(**store_settings)
    server.send_turns(
        make_system_turn("It takes 10 days.", "english"),
        make_user_turn("Where is my parcel, you idiot?", "english"),
        make_user_turn("Курьер опять не приехал", "russian"),
        make_user_turn("да", "russian"),
        make_user_turn("Where is my parcel?", "tagged", tags={"language": "en-GB"}),
    )
    server.review_alert(server.list_alerts()[0], "false")
    trends = server.get_json("trends", by="language")
    assert (trends["current"]["user_turns"], trends["current"]["unsupported_language"]) == (2, 2)
    measures = ("user_turns", "unsupported_language", "alerts", "false_alerts")
    assert {item["name"]: [item["current"][name] for name in measures] for item in trends["by_value"]} == {
        "en": [1, 0, 1, 1],
        "en-GB": [1, 0, 0, 0],
        "ru": [0, 2, 0, 0],
    }
    assert server.get_json("trends", by="language", value="en")["current"]["emotions"] == {"abusive": 1}
    assert [len(server.get_json("replies", tag=f"language={code}")) for code in ("en", "ru")] == [1, 0]
    body = server.get("/v1/trends.csv?by=language").content.decode("utf-8-sig")
    counts = {row["value"]: row["unsupported_language"] for row in csv.DictReader(io.StringIO(body))}
    assert counts == {"en": "0", "en-GB": "0", "ru": "2"}


def test_batch_redelivered_after_a_crash_is_counted_once(start_server, store_settings):
    server = start_server(**store_settings)
    records = accept_turns(
        make_user_turn("idiot", turn_id="1"), make_user_turn("thanks", turn_id="2", end=True)
    )

    store = open_store(server.service.settings, durable=True)
    with Monitor(store=store, engine=FakeEngine(), clock=server.clock) as worker:
        worker.save_batch(records, use_outbox=True)  # The simulated crash skips `mark_published`.
        result = worker.save_batch(records, use_outbox=True)
        worker.mark_published(result)
        assert result.recovered_events
    server.advance_clock(0)
    statistics = server.get_json("trends")["current"]
    assert (statistics["user_turns"], statistics["alerts"], len(server.list_alerts())) == (2, 1, 1)


def test_daily_counts_expire_after_13_months(server):
    server.send_turns(make_user_turn("hello"))
    server.advance_clock(395 * SECONDS_PER_DAY)
    assert server.get_json("trends", days=397)["current"]["user_turns"] == 1
    server.advance_clock(3 * SECONDS_PER_DAY)
    assert server.get_json("trends", days=397)["previous"]["user_turns"] == 0


@pytest.mark.parametrize(
    ("tag_names", "is_counted"),
    [
        ("queue team agent_id botName agent_group_id customer_tier plan language paid country hotel", True),
        (
            "user_id userId customer name first_name username email phone subject order_no session ip uuid",
            False,
        ),
        ("bot_user_id channel_user_name inbox_subject agentNote service_address bot_message", False),
        ("login handle nick mobile msisdn postcode dob chatid threadId query feedback question", False),
    ],
)
def test_personal_tags_are_counted_only_if_configured(tag_names, is_counted):
    tags, now = dict.fromkeys(tag_names.split(), "x"), datetime.now(UTC)
    assert [tag for _, tag, _ in trend_counts.get_count_keys(now, tags, [])] == [
        "",
        *(tags if is_counted else []),
    ]
    assert [
        tag for _, tag, _ in trend_counts.get_count_keys(now, tags | {"chosen_id": "x"}, ["chosen_id"])
    ] == [
        "",
        "chosen_id",
    ]


def test_csv_export_escapes_formulas_and_control_characters(server):
    values = ["=1+1", " @SUM(A1)", "\t-2", "a;=1", "\x1b[2Jé", 'say "hi",\r\n+1']
    server.send_turns(
        *(make_user_turn("hello", f"c{index}", tags={"queue": value}) for index, value in enumerate(values))
    )
    body = server.get("/v1/trends.csv?by=queue").content
    rows = list(csv.DictReader(io.StringIO(body.decode("utf-8-sig"))))
    assert {row["value"] for row in rows} == {
        "'=1+1",
        "' @SUM(A1)",
        "' -2",
        "a;'=1",
        " [2Jé",
        'say "hi",  +1',
    }
    assert {(row["date"], row["neutral"], row["abusive"]) for row in rows} == {("2027-01-15", "1", "0")}


def test_replies_are_ranked_by_upset_count(server):
    for index, user_text in enumerate(["wrong", "idiot", "thanks"]):
        server.send_turns(
            make_system_turn(f"It takes {index + 10} days.", f"c{index}", tags={"n": index}),
            make_user_turn(user_text, f"c{index}"),
        )
    server.send_turns(
        make_system_turn("Pardon?"),
        make_user_turn("wrong"),
        make_system_turn("Fixed."),
        make_user_turn("thanks"),
        make_system_turn("Unanswered"),
    )
    server.send_turns(make_system_turn("Your card was declined.", "d"), make_user_turn("scared", "d"))
    ranking = [(item["text"], item["upset"], item["answered"]) for item in server.get_json("replies")]
    assert ranking == [("It takes # days.", 2, 3), ("Pardon?", 1, 1)]
    assert [item["conversation_id"] for item in server.get_json("replies", tag="n=1")] == ["c1"]


def test_upset_emotions_come_from_the_manifest(server):
    moods = {"neutral": 0.0, "sadness": -0.5, "disgust": -0.75, "anger": -1.0, "joy": 1.0}
    labels = [EmotionLabel(name, "neutral", mood, 0) for name, mood in moods.items()]
    manifest = dataclasses.replace(MANIFEST, labels=labels, heads={"emotion": list(moods)})
    server.engine._manifest = server.engine.served_manifest = manifest
    for name in moods:
        server.send_turns(make_system_turn(f"Before {name}", name), make_user_turn(f"such {name}", name))
    assert [item["text"] for item in server.get_json("replies")] == ["Before anger", "Before disgust"]


def test_value_parameter_without_by_returns_400(server):
    response = server.get("/v1/trends?value=billing")
    assert (response.status_code, "requires the parameter `by`" in response.json()["detail"]) == (400, True)
