"""Rules and webhooks inside a running worker."""

import json

from tests.support.sample_alerts import SIGNING_SECRET
from tests.support.servers import wait_until
from tests.support.traffic import make_turn

RULES_TEMPLATE = "builtin: false\nrules:\n  - name: {name}\n    when:\n      emotion: {emotion}\n"


def test_rules_file_is_reloaded_when_valid_and_ignored_when_invalid(pipeline, tmp_path):
    rules_path = tmp_path / "rules.yaml"
    rules_path.write_text(RULES_TEMPLATE.format(name="rude", emotion="abusive"))
    worker = pipeline.start_worker(rules=rules_path)
    assert worker.get_metric("emowatch_alerts_total", rule="rude") == 0

    rules_path.write_text(RULES_TEMPLATE.format(name="afraid", emotion="fearful"))
    wait_until(lambda: worker.get_metric("emowatch_alerts_total", rule="afraid") == 0)
    rules_path.write_text(RULES_TEMPLATE.format(name="typo", emotion="fearfull"))
    wait_until(lambda: worker.get_metric("emowatch_rules_reload_errors_total"))
    assert f"{rules_path}:5" in worker.log

    pipeline.send_turns([make_turn("a", "you idiot"), make_turn("b", "I am scared")])
    pipeline.wait_until_drained()
    [(key, alert)] = pipeline.get_records(pipeline.topics.alerts)
    assert (key, json.loads(alert)["rule"]) == (b"b", "afraid")
    assert worker.get_metric("emowatch_alerts_total", rule="afraid", status="firing", live="true") == 1


def test_unavailable_receiver_does_not_block_scoring_and_gets_alerts_after_worker_restart(
    pipeline, receiver, tmp_path
):
    webhooks_path = tmp_path / "webhooks.yaml"
    webhooks_path.write_text(
        json.dumps({"receivers": [{"name": "crm", "url": receiver.url, "secret": SIGNING_SECRET}]})
    )
    receiver.stop()
    worker = pipeline.start_worker(webhooks=webhooks_path)
    pipeline.send_turns([make_turn(f"c{index}", "you idiot") for index in range(5)])
    pipeline.wait_until_drained()
    alert_ids = {alert["id"] for alert in pipeline.get_events("alert")}
    assert len(alert_ids) == len(pipeline.get_events("emotion")) == 5
    assert worker.is_ready()
    assert worker.terminate() == 0

    receiver.start()
    pipeline.launch_worker(webhooks=webhooks_path)
    wait_until(lambda: {request.headers["webhook-id"] for request in receiver.requests} == alert_ids)
