"""Delivery from a real broker to a real HTTP server."""

import asyncio
import socket
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Producer
from prometheus_client import CollectorRegistry
from ruamel.yaml import YAML
from standardwebhooks.webhooks import Webhook

from emowatch.settings import Settings
from emowatch.webhooks import sender
from emowatch.webhooks.kafka_dispatcher import KafkaWebhookDispatcher
from tests.support.sample_alerts import SIGNING_SECRET, make_alert
from tests.support.servers import WebhookReceiver, wait_until


class ThreadedDispatcher:
    """Runs a `KafkaWebhookDispatcher` on a background event loop."""

    def __init__(self, settings):
        self.registry = CollectorRegistry()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(KafkaWebhookDispatcher(settings, self.registry).run())
        self._thread = threading.Thread(target=self._run_event_loop)
        self._thread.start()

    def _run_event_loop(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def get_metric(self, name, **labels):
        return self.registry.get_sample_value(f"emowatch_webhook_{name}", {"receiver": "crm"} | labels)

    def stop(self):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        assert self._task.cancelled()


class Deployment(ExitStack):
    def __init__(self, kafka, webhooks_path):
        super().__init__()
        self.settings = Settings(
            kafka=kafka.address, topic_prefix=f"t{uuid.uuid4().hex}", webhooks=webhooks_path
        )
        self.topic = f"{self.settings.topic_prefix}.alerts"
        kafka.create_topic(self.topic)
        self.producer = Producer({"bootstrap.servers": kafka.address, "log_level": 0})

    def start_dispatcher(self, **receivers):
        receiver_configs = [
            {"name": name, "secret": SIGNING_SECRET} | options for name, options in receivers.items()
        ]
        YAML().dump({"receivers": receiver_configs}, self.settings.webhooks)
        dispatcher = ThreadedDispatcher(self.settings)
        self.callback(dispatcher.stop)
        return dispatcher

    def publish_alerts(self, *alerts):
        for alert in alerts:
            self.producer.produce(self.topic, alert.to_json(), key=alert.conversation_id)
        assert self.producer.flush(30) == 0


@pytest.fixture
def deployment(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "INITIAL_BACKOFF_SECONDS", 0.02)
    monkeypatch.setattr(sender, "MAX_BACKOFF_SECONDS", 0.2)
    with Deployment(kafka, tmp_path / "webhooks.yaml") as deployment:
        yield deployment


def wait_for_alert_ids(receiver, count, path="/"):
    wait_until(lambda: len(receiver.get_accepted_payloads(path)) >= count, description=f"{count} webhooks")
    return [message["id"] for message in receiver.get_accepted_payloads(path)]


def make_alert_ids(*bounds):
    return [str(index) for index in range(*bounds)]


def test_receiver_outage_preserves_alert_order_and_blocks_no_other_receiver(deployment, receiver):
    receiver.stop()
    with WebhookReceiver() as healthy_receiver:
        dispatcher = deployment.start_dispatcher(
            crm={"url": receiver.url}, other={"url": healthy_receiver.url}
        )
        deployment.publish_alerts(*map(make_alert, range(30)))
        assert sorted(wait_for_alert_ids(healthy_receiver, 30), key=int) == make_alert_ids(30)
    wait_until(lambda: dispatcher.get_metric("queued") == 30 and dispatcher.get_metric("failures_total") >= 3)

    receiver.start()
    assert wait_for_alert_ids(receiver, 30) == make_alert_ids(30)
    assert all(Webhook(SIGNING_SECRET).verify(request.body, request.headers) for request in receiver.requests)
    wait_until(lambda: dispatcher.get_metric("alerts_total", outcome="delivered") == 30)


def test_restart_delivers_pending_alerts_without_duplicates(deployment, receiver):
    receiver.choose_status = lambda message: 200 if int(message["id"]) < 3 else 503
    dispatcher = deployment.start_dispatcher(crm={"url": receiver.url})
    deployment.publish_alerts(*(make_alert(index, conversation_id="c") for index in range(8)))
    wait_until(lambda: dispatcher.get_metric("failures_total"))
    dispatcher.stop()

    receiver.choose_status = lambda message: 200
    deployment.start_dispatcher(crm={"url": receiver.url})
    assert wait_for_alert_ids(receiver, 8) == make_alert_ids(8)


def test_only_unexpired_matching_alerts_are_delivered(deployment, receiver):
    billing_tags = {"queue": "billing"}
    deployment.producer.produce(deployment.topic, b"\xff not an alert", key="c")
    deployment.producer.produce(deployment.topic, None, key="c")
    deployment.publish_alerts(
        make_alert(
            "old", conversation_id="c", tags=billing_tags, timestamp=datetime.now(UTC) - timedelta(days=1)
        ),
        make_alert("other rule", conversation_id="c", tags=billing_tags, rule="at_risk"),
        make_alert("other queue", conversation_id="c", tags={"queue": "sales"}),
        make_alert("matching", conversation_id="c", tags=billing_tags),
    )
    dispatcher = deployment.start_dispatcher(
        crm={"url": receiver.url, "rules": ["abuse"], "tags": billing_tags}
    )
    assert wait_for_alert_ids(receiver, 1) == ["matching"]
    assert dispatcher.get_metric("alerts_total", outcome="old") == 1


def test_alert_is_dropped_only_for_rejection_status_codes(deployment, receiver, caplog):
    retryable_statuses = [302, 401, 404, 500, 503, 410, 403]
    receiver.response_headers = {"location": "/elsewhere"}
    receiver.choose_status = lambda message: (
        400 if message["id"] == "bad" else (retryable_statuses or [200]).pop()
    )
    dispatcher = deployment.start_dispatcher(crm={"url": f"{receiver.url}/token-in-the-path"})
    deployment.publish_alerts(make_alert("bad", conversation_id="c"), make_alert("good", conversation_id="c"))

    assert wait_for_alert_ids(receiver, 1, path="/token-in-the-path") == ["good"]
    assert dispatcher.get_metric("alerts_total", outcome="rejected") == 1
    assert "HTTP 302" in caplog.text
    assert "token-in-the-path" not in caplog.text


def test_request_is_retried_after_timeout(deployment, receiver, monkeypatch):
    monkeypatch.setattr(sender, "REQUEST_TIMEOUT_SECONDS", 0.3)
    receiver.stop()
    with socket.create_server(("127.0.0.1", receiver.port)):  # It listens but never accepts.
        dispatcher = deployment.start_dispatcher(crm={"url": receiver.url})
        deployment.publish_alerts(make_alert("kept"))
        wait_until(lambda: dispatcher.get_metric("failures_total"))
    receiver.start()
    assert wait_for_alert_ids(receiver, 1)[0] == "kept"


def test_retry_after_header_delays_next_attempt(deployment, receiver):
    request_times = []
    receiver.response_headers = {"retry-after": "1"}
    receiver.choose_status = lambda message: (
        request_times.append(time.monotonic()) or (429 if len(request_times) == 1 else 200)
    )
    deployment.start_dispatcher(crm={"url": receiver.url})
    deployment.publish_alerts(make_alert())
    wait_for_alert_ids(receiver, 1)
    assert request_times[1] - request_times[0] >= 1


def test_delivery_starts_after_broker_becomes_available(deployment, receiver, kafka):
    deployment.publish_alerts(make_alert("kept"))
    kafka.stop()
    dispatcher = deployment.start_dispatcher(crm={"url": receiver.url})
    wait_until(lambda: dispatcher.get_metric("failures_total"))
    kafka.start()
    assert wait_for_alert_ids(receiver, 1) == ["kept"]
