"""The `serve` and `demo` commands, and the server in Kafka mode."""

import socket
import subprocess
import sys
import time

import pytest

from emowatch.web import kafka_forwarder
from tests.support.dialogue import make_user_turn
from tests.support.pipeline import Pipeline
from tests.support.running import CommandServer, build_environment
from tests.support.servers import wait_until


def test_serve_scores_turns_exits_cleanly_and_persists_conversations(tmp_path):
    with CommandServer("serve", build_environment(data_dir=tmp_path)) as server_process:
        assert (
            server_process.client.send_turns(make_user_turn("You useless idiot."))["events"][0]["emotion"]
            == "abusive"
        )
        with server_process.client.subscribe():
            assert server_process.terminate() == 0
        assert server_process.log == f"The dashboard is at http://{server_process.address}\n"
        server_process.start()
        assert server_process.client.list_conversation_ids(alert="abuse") == ["c"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [("--host 0.0.0.0", "EMOWATCH_TOKEN"), ("", "--port"), ("--kafka 127.0.0.1:{port}", "EMOWATCH_REDIS")],
)
def test_serve_reports_startup_errors_without_a_traceback(tmp_path, options, expected_message):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        command = [
            sys.executable,
            "-c",
            "from emowatch.cli import main; main()",
            "serve",
            "--port",
            str(port),
        ]
        environment = build_environment(**{} if "kafka" in options else {"data_dir": tmp_path})
        result = subprocess.run(
            command + options.format(port=port).split(), env=environment, capture_output=True, text=True
        )
    assert result.returncode == 2
    assert expected_message in result.stderr
    assert "Traceback" not in result.stderr


def test_demo_populates_every_view_and_does_not_use_the_configured_store(redis, tmp_path):
    environment = build_environment(redis=redis.url, data_dir=tmp_path / "data") | {"TMPDIR": str(tmp_path)}
    with CommandServer("demo", environment) as demo:
        wait_until(
            lambda: len(demo.client.list_conversation_ids()) > 10 and demo.client.list_alerts(status="new")
        )
        wait_until(
            lambda: demo.client.get_json("trends")["previous"]["alerts"] and demo.client.get_json("replies")
        )
        assert demo.terminate() == 0
    assert (redis.create_client().keys(), list(tmp_path.glob("**/*.sqlite*"))) == ([], [])


def test_kafka_mode_forwards_turns_and_reports_consumer_lag(start_server, kafka, redis, monkeypatch):
    monkeypatch.setattr(kafka_forwarder, "LAG_CHECK_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(kafka_forwarder, "PUBLISH_TIMEOUT_SECONDS", 2)
    with Pipeline(kafka, redis) as pipeline:
        server = start_server(clock=time.time, **pipeline.settings)
        response = server.post(
            "/v1/turns",
            json=[make_user_turn("idiot, I am ann@example.com"), make_user_turn("idiot", "erased")],
        )
        assert (response.status_code, response.json()) == (202, {"accepted": 2})
        pipeline.send_turns([make_user_turn("still queued", "erased")])
        server.delete("/v1/conversations/erased")
        wait_until(lambda: "Records waiting: 3." in "".join(server.get_json("status")["stale"]))
        worker = pipeline.start_worker()
        pipeline.wait_until_drained()
        wait_until(lambda: server.list_conversation_ids() == ["c"] and not server.get_json("status")["stale"])
        assert {event["conversation_id"] for event in pipeline.get_events()} == {"c"}
        assert not any(b"ann@" in value for _, value in pipeline.get_records(pipeline.topics.internal))
        # The worker counts one turn from HTTP and one from the input topic.
        # Only workers export the last-input gauge, which Prometheus treats as a liveness signal.
        assert worker.get_metric("emowatch_turns_total") == 2
        assert "emowatch_last_input" not in server.get("/metrics").text
        kafka.pause()
        assert server.post("/v1/turns", json=make_user_turn("hello")).status_code == 503
        kafka.resume()
        server.send_turns(make_user_turn("hello", "d"))
        wait_until(lambda: "d" in server.list_conversation_ids())
