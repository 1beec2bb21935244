"""The turns route in embedded mode, the event stream and the OpenAPI document."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from emowatch import Monitor, limits
from emowatch.errors import StoreError, StoreUnavailableError
from emowatch.stores import open_store
from tests.support.dialogue import accept_turns, make_system_turn, make_user_turn
from tests.support.fakes import FakeClock, FakeEngine
from tests.support.servers import wait_until

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "conversation.jsonl"


def test_http_api_returns_the_same_events_as_the_python_api(start_server, store_settings):
    server = start_server(**store_settings)
    first_turn, *other_turns = map(json.loads, EXAMPLE_PATH.read_text().splitlines())
    events = (
        server.post("/v1/turns", json=first_turn).json()["events"] + server.send_turns(*other_turns)["events"]
    )
    expected = Monitor(engine=FakeEngine(), clock=FakeClock()).observe([first_turn, *other_turns])
    assert events == [json.loads(event.to_json()) for event in expected]
    assert "sam@example.com" not in json.dumps(server.get_conversation("c-17"))


def post_while_engine_busy(server, *bodies):
    """Post `bodies` in order while the engine is blocked on another request, and return the responses."""
    engine_busy, resume, original_step = threading.Event(), threading.Event(), server.engine.step
    server.engine.step = lambda inputs: engine_busy.set() or (resume.wait(30) and original_step(inputs))
    with ThreadPoolExecutor(len(bodies) + 1) as pool:
        pool.submit(server.send_turns, make_user_turn("hello", "first"))
        engine_busy.wait(30)
        futures = []
        for body in bodies:
            input_format = "openai" if "messages" in body else "native"
            futures.append(pool.submit(server.post, f"/v1/turns?format={input_format}", json=body))
            wait_until(lambda: len(server.service.turn_sink._pending_requests) > len(futures), timeout=10)
        resume.set()
    return [future.result() for future in futures]


def make_llm_call(*texts):
    messages = [{"role": "user", "content": text} for text in texts]
    return {"messages": messages, "metadata": {"conversation_id": "d"}}


def test_waiting_requests_share_a_batch_and_get_separate_responses(server):
    two_turns = [make_user_turn("thanks", "b"), make_user_turn("scared", "b")]
    bodies = [
        response.json()
        for response in post_while_engine_busy(
            server, two_turns, make_user_turn("poison", "c"), make_llm_call("wrong")
        )
    ]
    emotions = [[event["emotion"] for event in body["events"] if "emotion" in event] for body in bodies]
    assert emotions == [["satisfied", "fearful"], [], ["dissatisfied"]]
    assert ["rejected" in body for body in bodies] == [False, True, False]
    assert [model_input.text for model_input in server.engine.calls[1]] == ["thanks", "poison", "wrong"]


@pytest.mark.parametrize(
    "large_body",
    [
        [make_user_turn("it is late " * 4000, "d")] * 2,
        make_llm_call(*(f"hello {index}" for index in range(300))),
    ],
    ids=["long texts", "a long history"],
)
def test_request_is_not_batched_with_a_later_large_request(server, large_body):
    responses = post_while_engine_busy(server, make_user_turn("thanks", "b"), large_body)
    assert [response.status_code for response in responses] == [200, 200]
    assert [model_input.text for model_input in server.engine.calls[1]] == ["thanks"]


@pytest.mark.parametrize("error_type", [StoreError, KeyError])
def test_corrupt_conversation_fails_only_its_own_request(server, monkeypatch, error_type):
    original_load = server.service.store.load_conversations

    def load_unless_corrupt(keys):
        if "corrupt" in keys:
            raise error_type("a record can't be read")
        return original_load(keys)

    monkeypatch.setattr(server.service.store, "load_conversations", load_unless_corrupt)
    responses = post_while_engine_busy(
        server, make_user_turn("hello", "a"), make_user_turn("hello", "corrupt"), make_user_turn("hello", "b")
    )
    assert [response.is_success for response in responses] == [True, False, True]
    assert [len(server.get_conversation(conversation_id)["turns"]) for conversation_id in "ab"] == [1, 1]


def test_merged_batch_is_not_retried_after_a_write_timeout(server, monkeypatch):
    original_save = server.service.store.save_conversations

    def save_and_time_out(updates, *counts):
        original_save(updates, *counts)
        if len(updates) > 1:
            raise StoreUnavailableError("timed out")

    monkeypatch.setattr(server.service.store, "save_conversations", save_and_time_out)
    responses = post_while_engine_busy(server, make_user_turn("hello", "a"), make_user_turn("hello", "b"))
    assert [len(server.get_conversation(conversation_id)["turns"]) for conversation_id in "ab"] == [1, 1]
    assert [response.status_code for response in responses] == [503, 503]


def test_format_parameter_selects_the_input_format(server):
    event = {"event": "user", "sender_id": "c", "text": "you idiot", "timestamp": server.clock.now}
    assert server.post("/v1/turns?format=rasa", json=event).json()["events"][0]["emotion"] == "abusive"
    unknown_format_response = server.post("/v1/turns?format=morse", json=event)
    assert unknown_format_response.status_code == 400
    assert "rasa" in unknown_format_response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "expected_status", "expected_message"),
    [
        (b"{", 400, "not JSON"),
        (b"\xff", 400, "UTF-8"),
        (
            json.dumps([make_user_turn("secret"), {"text": "secret"}]).encode(),
            400,
            "conversation_id is missing",
        ),
        (b" " * (limits.MAX_RECORD_BYTES + 1), 413, "over the limit"),
        ([b" " * limits.MAX_RECORD_BYTES, b" "], 413, "over the limit"),
    ],
    ids=["json", "encoding", "one of a list", "size", "size in chunks"],
)
def test_invalid_body_is_rejected_entirely_with_its_cause(server, body, expected_status, expected_message):
    response = server.post("/v1/turns", content=body)
    assert response.status_code == expected_status
    assert expected_message in response.json()["detail"]
    assert "secret" not in response.text
    assert server.list_conversation_ids() == []


def test_retry_with_a_turn_id_or_idempotency_key_is_counted_once(server):
    for _ in range(2):
        server.send_turns(make_user_turn("idiot", turn_id="1"))
        server.post("/v1/turns", json=make_user_turn("idiot", "d"), headers={"Idempotency-Key": "k"})
    assert server.get_json("trends")["current"]["emotions"] == {"abusive": 2}
    assert len(server.list_alerts()) == 2


def test_unscorable_turn_is_reported_and_other_turns_are_scored(server):
    body = server.send_turns(make_user_turn("poison", turn_id="1"), make_user_turn("thanks", "d"))
    assert [event["emotion"] for event in body["events"]] == ["satisfied"]
    assert [(rejection["conversation_id"], rejection["turn_id"]) for rejection in body["rejected"]] == [
        ("c", "1")
    ]


def test_store_outage_returns_503_and_marks_the_status_stale(start_server, redis):
    server = start_server(redis=redis.url)
    server.send_turns(make_user_turn("hello"))
    assert (server.list_conversation_ids(), server.get_json("status")["stale"]) == (["c"], [])
    redis.stop()
    response = server.post("/v1/turns", json=make_user_turn("hello", "d"))
    assert (response.status_code, response.headers["retry-after"]) == (503, "2")
    wait_until(lambda: any("store can't be read" in reason for reason in server.get_json("status")["stale"]))
    assert server.list_conversation_ids() == ["c"]
    redis.start()
    server.advance_clock(60)
    wait_until(lambda: server.get_json("status")["stale"] == [])


def test_index_is_reloaded_after_the_store_loses_data(start_server, redis):
    server = start_server(redis=redis.url)
    server.send_turns(make_user_turn("idiot"), make_user_turn("hello", "d"))
    assert server.list_conversation_ids() == ["c", "d"]
    redis.create_client().flushall()
    wait_until(lambda: server.list_conversation_ids() == [])
    server.send_turns(make_user_turn("hello", "e"))
    assert (server.list_conversation_ids(), server.list_alerts()) == (["e"], [])


def test_idle_timeout_ends_a_conversation_in_embedded_mode(start_server, store_settings):
    server = start_server(**store_settings)
    server.send_turns(make_user_turn("idiot", tags={"queue": "billing"}))
    server.advance_clock(server.service.settings.silence + 1)
    assert server.list_conversation_ids() == []
    assert server.list_conversation_ids(state="ended", tag="queue=billing") == ["c"]
    assert 'emowatch_endings_total{reason="silence"} 1.0' in server.get("/metrics").text


def test_idle_timeout_is_disabled_if_workers_share_the_store(start_server, store_settings):
    server = start_server(**store_settings)
    settings = server.service.settings
    with Monitor(store=open_store(settings, durable=True), engine=FakeEngine(), clock=server.clock) as worker:
        worker.mark_published(worker.save_batch(accept_turns(make_user_turn("hello")), use_outbox=True))
    server.advance_clock(settings.silence + 1)
    assert server.list_conversation_ids() == ["c"]


def test_metrics_count_turns_scored_in_embedded_mode(server):
    server.send_turns(make_user_turn("idiot"), make_system_turn("hello"))
    text = server.get("/metrics").text
    assert 'emowatch_turns_total{speaker="system"} 1.0' in text
    assert 'emowatch_emotions_total{emotion="abusive",live="true"} 1.0' in text


def test_metrics_count_user_turns_in_an_unsupported_language(server):
    server.send_turns(make_user_turn("Курьер опять не приехал"), make_system_turn("да"), make_user_turn("да"))
    assert "emowatch_unsupported_language_total 2.0" in server.get("/metrics").text


def test_stream_sends_each_turn_and_alert_once_without_text(start_server, store_settings):
    server = start_server(**store_settings)
    server.send_turns(make_user_turn("an idiot from before", "earlier"), make_user_turn("hello"))
    server.list_conversation_ids()
    with server.subscribe("turn", "alert") as stream:
        server.send_turns(make_user_turn("secret idiot"), make_system_turn("secret"))
        first_events = [next(stream) for _ in range(3)]
        server.review_alert(server.list_alerts()[0], "closed")
        server.send_turns(make_user_turn("thanks", "earlier"))
        last_event = next(stream)
    assert [(event_type, data.get("position"), data.get("rule")) for event_type, data in first_events] == [
        ("turn", 2, None),
        ("turn", 3, None),
        ("alert", None, "abuse"),
    ]
    assert (last_event[1]["conversation_id"], last_event[1]["emotion"]) == ("earlier", "satisfied")
    assert "secret" not in json.dumps(first_events)


def test_every_openapi_route_is_in_the_manual_and_every_reference_resolves(server):
    document = server.get("/openapi.json").json()
    documented_routes = {
        f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods
    }
    manual = (EXAMPLE_PATH.parents[1] / "docs" / "api.md").read_text()
    assert "POST /v1/turns" in documented_routes
    assert {route for route in documented_routes if f"`{route}`" not in manual} == set()
    references = json.dumps(document).split('"$ref": "')[1:]
    referenced_names = {
        reference.partition('"')[0].removeprefix("#/components/schemas/") for reference in references
    }
    assert referenced_names <= document["components"]["schemas"].keys()


def test_requests_waiting_for_the_engine_do_not_block_other_routes(server):
    server.send_turns(make_user_turn("idiot"))
    original_step, resume = server.engine.step, threading.Event()
    client_count = 40  # This exceeds every thread pool's size.

    def wait_then_step(inputs):
        resume.wait()
        return original_step(inputs)

    server.engine.step = wait_then_step
    with ThreadPoolExecutor(client_count) as pool:
        try:
            futures = [
                pool.submit(server.send_turns, make_user_turn("hello", f"c{index}"))
                for index in range(client_count)
            ]
            wait_until(
                lambda: f'turns_total{{speaker="user"}} {client_count + 1}' in server.get("/metrics").text
            )
            assert server.review_alert(server.list_alerts()[0], "acknowledged")["status"] == "acknowledged"
        finally:
            resume.set()
    assert [len(future.result()["events"]) for future in futures] == [1] * client_count
