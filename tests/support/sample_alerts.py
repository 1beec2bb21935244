"""An alert factory and a signing secret for webhook tests."""

from datetime import UTC, datetime

from emowatch.domain.events import AlertEvent

SIGNING_SECRET = "whsec_" + "c2VjcmV0" * 4


def make_alert(alert_id="a", **fields):
    defaults = {
        "conversation_id": f"c-{alert_id}",
        "timestamp": datetime.now(UTC),
        "tags": {},
        "rule": "abuse",
        "description": "The customer is abusive.",
        "severity": "critical",
        "status": "firing",
        "episode": str(alert_id),
        "turn_ids": ["t-1"],
    }
    return AlertEvent(id=str(alert_id), **defaults | fields)
