"""The bodies and signatures of JSON and Slack webhook requests."""

import json
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from emowatch.webhooks import payloads
from emowatch.webhooks.config import Receiver, WebhooksConfig
from tests.support.sample_alerts import SIGNING_SECRET, make_alert

JSON_RECEIVER = Receiver(name="crm", url="http://127.0.0.1/", secret=SIGNING_SECRET)
SLACK_RECEIVER = Receiver(name="chat", url="http://127.0.0.1/", format="slack")
WEBHOOKS_CONFIG = WebhooksConfig(
    conversation_url="https://support.example/chats?id={conversation_id}&from=emowatch"
)


def build_slack_message(alert):
    return json.loads(
        payloads.build_body(SLACK_RECEIVER, alert, WEBHOOKS_CONFIG.build_conversation_url(alert))
    )


def test_json_body_is_signed_event_with_conversation_url():
    alert = make_alert(tags={"queue": "réclamations"})
    body = payloads.build_body(JSON_RECEIVER, alert, WEBHOOKS_CONFIG.build_conversation_url(alert))
    headers = payloads.build_headers(JSON_RECEIVER, alert, body, time.time())

    link = {"conversation_url": "https://support.example/chats?id=c-a&from=emowatch"}
    assert Webhook(SIGNING_SECRET).verify(body, headers) == json.loads(alert.to_json()) | link
    assert headers["webhook-id"] == alert.id
    with pytest.raises(WebhookVerificationError):
        Webhook(SIGNING_SECRET).verify(body.replace(b"firing", b"resolved"), headers)


def test_slack_message_contains_rule_and_conversation_link():
    message = build_slack_message(make_alert(tags={"queue": "billing"}))
    heading, context_block, link = message["blocks"]
    assert heading["text"]["text"] == "[critical] abuse: The customer is abusive."
    assert [element["text"] for element in context_block["elements"]] == [
        "conversation: c-a",
        "queue: billing",
    ]
    assert (
        link["text"]["text"]
        == "<https://support.example/chats?id=c-a&amp;from=emowatch|Open the conversation>"
    )
    assert build_slack_message(make_alert(status="resolved"))["text"] == "[resolved] abuse"


@pytest.mark.parametrize(
    ("reason", "expected_status"),
    [("recovered", "resolved"), ("ended", "conversation ended"), ("handover", "handed over")],
)
def test_slack_resolution_states_its_reason(reason, expected_status):
    assert build_slack_message(make_alert(status="resolved", reason=reason))["text"] == (
        f"[{expected_status}] abuse"
    )


def test_slack_message_names_the_role():
    _, context_block, _ = build_slack_message(make_alert(rule="agent_abuse", role="bot"))["blocks"]
    assert context_block["elements"][1]["text"] == "last reply by: bot"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(min_size=1), st.integers(1, 64))
@example("<!channel> <@U024BE7LH> @here", 1)
@example("x|click> <https://elsewhere.example|*now*>\n:fire: `code`", 1)
@example("&" * 2048, 64)
@example("😡" * 512, 1)
def test_ids_and_tags_cannot_inject_mentions_or_markup_or_exceed_slack_limits(text, tag_count):
    message = build_slack_message(
        make_alert(conversation_id=text, tags={f"{text}{index}": text for index in range(tag_count)})
    )
    _, context_block, *links = message["blocks"]

    assert message["text"] == "[critical] abuse"
    assert len(context_block["elements"]) <= 10
    for element in context_block["elements"]:
        assert (element["type"], element["emoji"]) == ("plain_text", False)
        assert len(element["text"]) <= 3000
        assert not set(element["text"]) & set("<>\n")
    for link in links:
        markup = link["text"]["text"]
        assert len(markup) <= 3000
        assert [markup.count(character) for character in "<|>@\n"] == [1, 1, 1, 0, 0]
