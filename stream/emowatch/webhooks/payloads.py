"""Serialization of an alert as the body and headers of a webhook request."""

import json
from datetime import UTC, datetime
from html import escape

from standardwebhooks.webhooks import Webhook

from emowatch.domain.events import AlertEvent
from emowatch.webhooks.config import Receiver

# Slack rejects a message that exceeds either limit.
_MAX_SLACK_TEXT_LENGTH = 3000
_MAX_SLACK_CONTEXT_ELEMENTS = 10
# "resolved" would suggest that a customer who left the conversation needs no more attention.
_RESOLUTION_LABELS: dict[str | None, str] = {"ended": "conversation ended", "handover": "handed over"}


def build_body(receiver: Receiver, alert: AlertEvent, conversation_url: str | None) -> bytes:
    """Return the JSON body for `alert` and `conversation_url`, in the format of `receiver`."""
    if receiver.format == "slack":
        return json.dumps(_build_slack_message(alert, conversation_url)).encode()
    return json.dumps(alert.model_dump(mode="json") | {"conversation_url": conversation_url}).encode()


def build_headers(receiver: Receiver, alert: AlertEvent, body: bytes, now: float) -> dict[str, str]:
    """Return the headers for `alert`, with a Standard Webhooks signature if `receiver` has a secret.

    The signature covers `body` and the Unix time `now`. Receivers reject old signatures, so each attempt
    needs new headers.
    """
    headers = {"content-type": "application/json", "user-agent": "emowatch"}
    if receiver.secret:
        signer = Webhook(receiver.secret.get_secret_value())
        headers["webhook-id"] = alert.id
        headers["webhook-timestamp"] = str(int(now))
        headers["webhook-signature"] = signer.sign(alert.id, datetime.fromtimestamp(int(now), UTC), body)
    return headers


def _build_slack_message(alert: AlertEvent, conversation_url: str | None) -> dict[str, object]:
    """Return a Block Kit message. The untrusted conversation id and tags are plain text, never markup."""
    status = alert.severity if alert.status == "firing" else _RESOLUTION_LABELS.get(alert.reason, "resolved")
    title = f"[{status}] {alert.rule}"
    heading = f"{title}: {alert.description}" if alert.description else title
    fields = [("conversation", alert.conversation_id), *alert.tags.items()]
    if alert.role:
        fields.insert(1, ("last reply by", alert.role))
    del fields[_MAX_SLACK_CONTEXT_ELEMENTS:]
    blocks: list[dict[str, object]] = [
        {"type": "section", "text": _build_plain_text(heading)},
        {"type": "context", "elements": [_build_plain_text(f"{name}: {value}") for name, value in fields]},
    ]
    if conversation_url:
        markup = f"<{escape(conversation_url, quote=False)}|Open the conversation>"
        if len(markup) <= _MAX_SLACK_TEXT_LENGTH:
            blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": markup, "verbatim": True}})
    return {"text": escape(title, quote=False), "blocks": blocks, "unfurl_links": False}


def _build_plain_text(text: str) -> dict[str, object]:
    single_line = "".join(character if character.isprintable() else " " for character in text)
    max_length = _MAX_SLACK_TEXT_LENGTH // len("&amp;") - 1
    truncated = single_line if len(single_line) <= max_length else single_line[:max_length] + "…"
    return {"type": "plain_text", "text": escape(truncated, quote=False), "emoji": False}
