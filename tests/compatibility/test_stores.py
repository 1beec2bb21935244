"""The SQLite file and the Redis keys of the release load completely, and their conversations continue."""

import json
import shutil

import pytest
from pydantic_core import to_jsonable_python
from redis import Redis

from emowatch import Monitor
from emowatch.domain.records import parse_record
from emowatch.monitor.alert_log import StoredAlert
from emowatch.monitor.state import ConversationState, TranscriptEntry
from emowatch.settings import Settings
from emowatch.stores.interfaces import WORKERS_BOOKMARK
from emowatch.web.annotations import Correction, Review
from tests.compatibility.released import (
    FIXTURES,
    MODEL_DIRECTORY,
    MONITOR_SETTINGS,
    NOW,
    SCORE_TOLERANCE,
    assert_contains,
    assert_round_trip,
    read_json,
    read_json_lines,
    read_lines,
    serialize_events,
)
from tests.support.dialogue import save_and_publish
from tests.support.fakes import FakeClock
from tests.support.running import ThreadedServer
from tests.support.servers import wait_until

CONVERSATION_IDS = ["open", "llm", "foreign", "ended", "idle", "outbox"]


def restore_redis(client, dump):
    """Write the keys of `dump`, whose strings are bytes decoded as Latin-1."""
    writers = {
        "string": client.set,
        "hash": lambda key, value: client.hset(key, mapping=value),
        "list": lambda key, value: client.rpush(key, *value),
        "set": lambda key, value: client.sadd(key, *value),
        "zset": client.zadd,
    }
    for key, entry in dump.items():
        writers[entry["type"]](key, entry["value"])
        if entry["ttl"] > 0:
            client.expire(key, entry["ttl"])


@pytest.fixture(params=["sqlite", "redis"])
def store_settings(request, tmp_path):
    """Return the settings that select a copy of the released store."""
    if request.param == "sqlite":
        shutil.copy(FIXTURES / "conversations.sqlite", tmp_path)
        return {"data_dir": tmp_path}
    url = request.getfixturevalue("shared_redis").url
    with Redis.from_url(url, encoding="latin-1") as client:
        client.flushall()
        restore_redis(client, read_json("redis.json"))
    return {"redis": url}


def open_monitor(store_settings, **overrides):
    return Monitor(Settings(**MONITOR_SETTINGS | store_settings | overrides), clock=FakeClock(NOW))


@pytest.fixture
def monitor(store_settings):
    with open_monitor(store_settings) as monitor:
        yield monitor


@pytest.fixture
def start_server(store_settings):
    """Return a function that starts the dashboard on the released store, with further settings."""
    servers = []

    def start_server(**settings):
        servers.append(ThreadedServer(clock=FakeClock(NOW), **store_settings, **settings))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()


def load_snapshots(monitor):
    return list(monitor.store.load_snapshots(CONVERSATION_IDS, 100).values())


def process_records(monitor, fixture_name):
    """Process the internal-topic records in `fixture_name`, and return the published events as JSON."""
    published = []
    save_and_publish(monitor, [parse_record(line) for line in read_lines(fixture_name)], published.extend)
    return serialize_events(published)


def test_stored_records_keep_every_key_and_value(monitor):
    snapshots = load_snapshots(monitor)
    assert_round_trip(ConversationState.from_json, [snapshot.state for snapshot in snapshots])
    assert_round_trip(
        TranscriptEntry.from_json, [body for snapshot in snapshots for body in snapshot.entries]
    )
    assert_round_trip(StoredAlert.from_json, [body for snapshot in snapshots for _, body in snapshot.alerts])
    assert_round_trip(Review.from_json, [body for snapshot in snapshots for body in snapshot.reviews])
    assert_round_trip(
        Correction.from_json, [body for snapshot in snapshots for body in snapshot.corrections.values()]
    )


def test_transcript_entries_have_their_released_attributes(monitor):
    entries = monitor.transcript("open")
    stored_entries = [json.loads(body) for body in load_snapshots(monitor)[0].entries]
    assert len(entries) == 6
    for entry, stored_entry in zip(entries, stored_entries, strict=True):
        assert_contains(
            to_jsonable_python({name: getattr(entry, name) for name in stored_entry}), stored_entry
        )


def test_api_returns_the_stored_conversations_alerts_corrections_and_trends(start_server):
    server = start_server()
    for path, expected in read_json("responses.json").items():
        assert_contains(server.get(path).raise_for_status().json(), expected, path=path)
    exported_lines = server.get("/v1/corrections.jsonl").text.splitlines()
    assert_contains([json.loads(line) for line in exported_lines], read_json_lines("corrections.jsonl"))


def test_stored_alert_accepts_a_review_and_stored_correction_can_be_deleted(start_server):
    server, responses = start_server(), read_json("responses.json")
    (alert,) = responses["/v1/conversations/open"]["alerts"]
    response = server.post(f"/v1/alerts/{alert['id']}/reviews", json={"status": "closed", "name": "Ana"})
    assert [review["status"] for review in response.json()["reviews"]] == ["acknowledged", "closed"]
    (correction,) = responses["/v1/corrections"]["corrections"]
    server.delete(f"/v1/corrections/{correction['id']}?conversation_id=open").raise_for_status()
    assert server.get("/v1/corrections").json()["corrections"] == []


def test_webhook_delivery_resumes_at_the_stored_bookmark(monitor, start_server, receiver, tmp_path):
    assert monitor.store.get_bookmark(WORKERS_BOOKMARK) == 0
    path = tmp_path / "webhooks.yaml"
    # The dispatcher compares the stored alerts, of January 2027, with the real time.
    options = f"name: support, url: '{receiver.url}', secret: whsec_{'A' * 32}, max_age: 3650d"
    path.write_text(f"receivers: [{{{options}}}]")
    start_server(webhooks=path)
    wait_until(receiver.get_accepted_payloads, description="the receiver to accept an alert")
    last_sequence = max(sequence for snapshot in load_snapshots(monitor) for sequence, _ in snapshot.alerts)
    wait_until(lambda: monitor.store.get_bookmark("webhook:support") == last_sequence)
    # The alerts of `ended` and `open` precede the bookmark, and a worker delivers those of `outbox`.
    assert [payload["conversation_id"] for payload in receiver.get_accepted_payloads()] == ["foreign"]


def test_redelivered_records_change_nothing_and_publish_only_the_outbox(monitor):
    snapshots = load_snapshots(monitor)
    assert_contains(process_records(monitor, "records.jsonl"), read_json_lines("unpublished_events.jsonl"))
    assert process_records(monitor, "records.jsonl") == []
    assert load_snapshots(monitor) == snapshots
    assert monitor.transcript("erased") == []


def test_conversations_continue_as_in_the_release(monitor):
    """The next records use the stored memory, mood, rule episodes, slots, LLM call history and language."""
    expected = read_json_lines("unpublished_events.jsonl") + read_json_lines("next_events.jsonl")
    events = process_records(monitor, "next_records.jsonl")
    assert_contains(events, expected, SCORE_TOLERANCE)

    (stored_alert,) = read_json("responses.json")["/v1/conversations/open"]["alerts"]
    resolutions = [event for event in events if event.get("episode") == stored_alert["id"]]
    assert [(event["status"], event["reason"]) for event in resolutions] == [("resolved", "recovered")]


def test_idle_timeout_ends_the_stored_open_conversations(monitor):
    summaries = [event for event in monitor.end_silent(0) if event.type == "summary"]
    assert {event.conversation_id for event in summaries} == {"open", "llm", "foreign", "outbox"}


def test_memory_of_another_model_version_is_rebuilt_from_the_transcript(store_settings, tmp_path):
    model_directory = shutil.copytree(MODEL_DIRECTORY, tmp_path / "model")
    manifest = read_json("model/manifest.json") | {"version": "upgraded"}
    (model_directory / "manifest.json").write_text(json.dumps(manifest))
    expected = read_json_lines("unpublished_events.jsonl") + [
        event | {"model": "toy-upgraded"} if "model" in event else event
        for event in read_json_lines("next_events.jsonl")
    ]
    with open_monitor(store_settings, model=model_directory) as monitor:
        events = process_records(monitor, "next_records.jsonl")
    assert_contains(events, expected, SCORE_TOLERANCE)

    # The same text gets the emotion of its conversation's previous turn, which only the memory holds.
    emotions = {event["turn_id"]: event["emotion"] for event in events if event["type"] == "emotion"}
    assert (emotions["t100"], emotions["t140"]) == ("dissatisfied", "abusive")
