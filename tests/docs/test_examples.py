"""Runs the documented examples of redaction, webhooks, backtests, HTTP requests, settings and metrics."""

import json
import re
import shutil
import time
from urllib.parse import urlsplit

import pytest

from emowatch.kafka.config import build_client_options
from emowatch.observability.metrics import Metrics
from emowatch.redact import redact, redact_field
from emowatch.settings import Settings
from emowatch.webhooks import payloads
from emowatch.webhooks.config import load_webhooks
from tests.support.command import ROOT, run_emowatch
from tests.support.manual import extract_command_arguments, extract_first_code_block, read_page
from tests.support.running import ThreadedServer
from tests.support.sample_alerts import SIGNING_SECRET, make_alert


def test_redaction_examples_produce_documented_results():
    privacy_page = read_page("privacy")
    placeholder_rows = re.findall(r"^\| `(\[\w+\])` \|.*\| (`.*`) \|$", privacy_page, re.MULTILINE)
    assert len(placeholder_rows) == 4
    for placeholder, examples in placeholder_rows:
        assert {redact(example) for example in re.findall("`(.*?)`", examples)} == {placeholder}
    context_rows = re.findall(
        r"^\| (?:tag `(\w+)` = )?`([^`]+)` \| `?([^`|]+)`? \|$", privacy_page, re.MULTILINE
    )
    assert len(context_rows) == 6
    for name, value, expected in context_rows:
        assert redact_field(name, value) == (value if expected == "unchanged" else expected)


def test_example_receiver_verifies_example_webhook_signature(tmp_path, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", "https://chat.example/hook")
    monkeypatch.setenv("CRM_SECRET", SIGNING_SECRET)
    (tmp_path / "webhooks.yaml").write_text(extract_first_code_block(read_page("alerts"), "yaml"))
    webhooks = load_webhooks(tmp_path / "webhooks.yaml")
    [_, crm_receiver], event = webhooks.receivers, make_alert()
    body = payloads.build_body(crm_receiver, event, webhooks.build_conversation_url(event))
    headers = payloads.build_headers(crm_receiver, event, body, time.time())
    namespace = {"secret": SIGNING_SECRET, "request_body": body, "request_headers": headers}
    exec(extract_first_code_block(read_page("alerts"), "python"), namespace)
    assert namespace["alert"]["conversation_url"] == f"https://desk.example.com/chats/{event.conversation_id}"


def test_example_backtests_succeed(tmp_path):
    shutil.copy(ROOT / "examples/conversation.jsonl", tmp_path / "past.jsonl")
    (tmp_path / "new.yaml").write_text(extract_first_code_block(read_page("rules"), "yaml"))
    (tmp_path / "old.yaml").write_text("builtin: [wants_human]\n")
    backtests = extract_command_arguments(read_page("rules"), "emowatch")
    assert backtests
    for arguments in backtests:
        process = run_emowatch(
            *(tmp_path / argument if "." in argument else argument for argument in arguments)
        )
        assert (process.returncode, "abuse" in process.stdout) == (0, True), process.stderr


def test_example_http_requests_succeed(tmp_path):
    [post_url, _, body], [get_url], [_, stream_url] = extract_command_arguments(read_page("api"), "curl")
    server = ThreadedServer(data_dir=tmp_path)
    try:
        with server.stream("GET", stream_url[stream_url.index("/v1") :]) as response:
            lines = response.raise_for_status().iter_lines()
            assert "event: status" in lines
            curl_headers = {"Content-Type": "application/x-www-form-urlencoded"}
            server.post(urlsplit(post_url).path, content=body, headers=curl_headers).raise_for_status()
            assert "event: turn" in lines
        assert json.loads(body)["text"] in server.get(urlsplit(get_url).path).raise_for_status().text
    finally:
        server.stop()


@pytest.mark.parametrize("page_name", ["kafka", "dashboard"])
def test_exported_variables_are_valid_settings(page_name):
    exports = extract_command_arguments(read_page(page_name), "export")
    assignments = (
        argument.removeprefix("EMOWATCH_").partition("=") for arguments in exports for argument in arguments
    )
    settings = Settings(**{"kafka": "broker:9092"} | {name.lower(): value for name, _, value in assignments})
    assert len(settings.model_fields_set) > 1
    assert build_client_options(settings)["security_protocol"] == (
        "SASL_SSL" if page_name == "kafka" else "PLAINTEXT"
    )


def test_every_metric_is_documented():
    names = [family.name for family in Metrics().registry.collect() if family.name.startswith("emowatch_")]
    documented_names = re.findall(r"`(\w+?)(?:_total)?`", read_page("operations"))
    assert names
    assert [name for name in names if name.removeprefix("emowatch_") not in documented_names] == []
