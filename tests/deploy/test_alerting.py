"""Tests alert delivery from Kafka to webhook and Alertmanager receivers, with real workers and servers."""

import json
import math
from collections import defaultdict

import pytest
from standardwebhooks.webhooks import Webhook

from tests.support.pipeline import Pipeline
from tests.support.sample_alerts import SIGNING_SECRET
from tests.support.servers import AlertmanagerServer, PrometheusServer, wait_until
from tests.support.servers.prometheus import DEPLOY_DIRECTORY

GRAFANA_VARIABLES = {"$job": "emowatch", "$__rate_interval": "1m", "$__range": "6h"}


@pytest.fixture
def webhooks_path(tmp_path, receiver):
    path = tmp_path / "webhooks.yaml"
    path.write_text(
        "conversation_url: https://crm.example/{conversation_id}\n"
        f"receivers:\n- {{name: crm, url: '{receiver.url}/crm', secret: {SIGNING_SECRET}, rules: abuse}}\n"
    )
    return path


def make_turns(id_prefix, conversation_count, text, **fields):
    return [
        {"conversation_id": f"{id_prefix}-{index}", "speaker": "user", "text": text} | fields
        for index in range(conversation_count)
    ]


def read_grafana_queries():
    for panel in json.loads((DEPLOY_DIRECTORY / "grafana/emowatch.json").read_text())["panels"]:
        for target in panel.get("targets", ()):
            query = target["expr"]
            for variable, value in GRAFANA_VARIABLES.items():
                query = query.replace(variable, value)
            yield query


def test_abusive_traffic_notifies_supervisors_and_every_grafana_query_has_data(
    kafka, redis, triton, receiver, webhooks_path
):
    def get_alert_names(team):
        return {
            alert["labels"]["alertname"]
            for notification in receiver.get_accepted_payloads(f"/{team}")
            for alert in notification["alerts"]
        }

    with Pipeline(kafka, redis, fake_model=None, triton=triton.address, webhooks=webhooks_path) as pipeline:
        worker = pipeline.start_worker()
        alertmanager = pipeline.enter_context(AlertmanagerServer(receiver.url))
        prometheus = pipeline.enter_context(
            PrometheusServer(worker.address, triton.metrics_address, alertmanager.address)
        )
        wait_until(
            lambda: prometheus.run_query("up") == [1, 1] and get_alert_names("heartbeat") == {"Watchdog"}
        )

        pipeline.send_turns(make_turns("old", 40, "You useless idiot.", timestamp="2020-01-01T00:00:00Z"))
        pipeline.send_turns(make_turns("calm", 40, "I need a table for two on Friday."))
        pipeline.wait_until_drained()
        scored_query = "sum(job:emowatch_emotions:increase10m) > 0 and sum(emowatch_emotions_total) == 80"
        wait_until(
            lambda: prometheus.run_query(scored_query),
            description="the recording rules to include the first turns",
        )
        assert prometheus.run_query('job_emotion:emowatch_emotions:increase10m{emotion="abusive"}') == [0]

        pipeline.send_turns(make_turns("angry", 20, "You useless idiot."))
        wait_until(lambda: get_alert_names("supervisors"), description="a notification to supervisors")
        assert get_alert_names("supervisors") == {"EmowatchAbuseSurge"}

        queries = list(read_grafana_queries())
        assert queries
        assert [query for query in queries if not any(map(math.isfinite, prometheus.run_query(query)))] == []

        wait_until(lambda: len(receiver.get_accepted_payloads("/crm")) >= 20, description="the webhooks")
        payloads = [
            Webhook(SIGNING_SECRET).verify(request.body, request.headers)
            for request in receiver.requests
            if request.path == "/crm"
        ]
        assert sorted(alert["conversation_url"] for alert in payloads) == sorted(
            f"https://crm.example/angry-{index}" for index in range(20)
        )


def test_alerts_queued_for_an_unavailable_receiver_are_delivered_after_a_worker_crash(
    kafka, redis, receiver, webhooks_path
):
    receiver.stop()
    with Pipeline(kafka, redis, webhooks=webhooks_path) as pipeline:
        workers = [pipeline.launch_worker(), pipeline.launch_worker()]
        pipeline.send_turns(make_turns("c", 20, "idiot", end=True))
        pipeline.wait_until_drained()
        assert len(pipeline.get_events("summary")) == 20, "the unavailable receiver blocked event processing"

        def get_queue_sizes():
            return [worker.get_metric("emowatch_webhook_queued") or 0 for worker in workers]

        wait_until(lambda: sum(get_queue_sizes()) == 40, description="all alerts to be queued")
        workers[get_queue_sizes().index(max(get_queue_sizes()))].stop()
        receiver.start()
        wait_until(lambda: len(receiver.get_accepted_payloads("/crm")) >= 40, description="the webhooks")

    statuses = defaultdict(list)
    for alert in receiver.get_accepted_payloads("/crm"):
        statuses[alert["conversation_id"]].append(alert["status"])
    assert statuses == {f"c-{index}": ["firing", "resolved"] for index in range(20)}
