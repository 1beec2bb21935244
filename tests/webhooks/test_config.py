"""Loading and validation of the webhooks file."""

import pytest

from emowatch.config.yaml_file import YamlError
from emowatch.webhooks.config import Receiver, WebhooksConfig, load_webhooks
from tests.support.sample_alerts import SIGNING_SECRET, make_alert

SLACK_CONFIG = "receivers:\n  - name: chat\n    format: slack\n    url: https://chat.example/T0KEN\n"


@pytest.fixture
def load_config(tmp_path):
    def load_config(text):
        (tmp_path / "webhooks.yaml").write_text(text)
        return load_webhooks(tmp_path / "webhooks.yaml")

    return load_config


def test_secrets_are_read_from_environment_and_omitted_from_repr(load_config, monkeypatch):
    monkeypatch.setenv("CRM_SECRET", SIGNING_SECRET + "\n")
    monkeypatch.setenv("KEY", "T0KEN")
    webhooks = load_config(
        "receivers:\n  - name: crm\n    url: https://crm.example/$KEY?key=${KEY}\n    secret: ${CRM_SECRET}\n"
    )
    [receiver] = webhooks.receivers
    assert str(receiver.url) == "https://crm.example/$KEY?key=T0KEN"
    assert receiver.secret.get_secret_value() == SIGNING_SECRET
    assert "T0KEN" not in repr(webhooks)
    assert SIGNING_SECRET not in repr(webhooks)


@pytest.mark.parametrize(
    ("text", "line_number", "expected_text"),
    [
        (SLACK_CONFIG + "    rule: abuse\n", 5, "rule"),
        (SLACK_CONFIG + "    secret: ${NOT_SET_ANYWHERE}\n", 5, "NOT_SET_ANYWHERE is not set"),
        (SLACK_CONFIG + "    secret: T0KEN\n", 5, "openssl rand"),
        (SLACK_CONFIG + "    max_age: soon\n", 5, "should be a duration"),
        (SLACK_CONFIG.replace("https", "ftp"), 4, "url"),
        (SLACK_CONFIG.replace("slack", "json"), 2, "requires a `secret`"),
        (SLACK_CONFIG + SLACK_CONFIG.removeprefix("receivers:\n"), 1, "2 receivers named chat"),
        (SLACK_CONFIG + "conversation_url: https://support.example/{id}\n", 5, "{conversation_id}"),
    ],
)
def test_validation_error_has_line_number_and_no_secret(load_config, text, line_number, expected_text):
    with pytest.raises(YamlError, match=f"webhooks.yaml:{line_number}: ") as error_info:
        load_config(text)
    assert expected_text in str(error_info.value)
    assert "T0KEN" not in str(error_info.value)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, True),
        ({"rules": "abuse", "severities": ["critical"], "tags": {"queue": ["sales", "billing"]}}, True),
        ({"tags": {"tier": 1}}, True),
        ({"rules": ["at_risk"]}, False),
        ({"severities": "warning"}, False),
        ({"tags": {"queue": "billing", "brand": "acme"}}, False),
        ({"send_resolved": False}, False),
    ],
)
def test_receiver_matches_alert_only_if_every_filter_passes(filters, expected):
    receiver = Receiver(name="r", url="https://chat.example/", format="slack", **filters)
    alert = make_alert(status="resolved", tags={"queue": "billing", "tier": "1"})
    assert receiver.matches_alert(alert) is expected


def test_conversation_url_encodes_values_and_requires_its_tags():
    webhooks = WebhooksConfig(conversation_url="https://support.example/{tags.brand}/{conversation_id}")
    alert = make_alert(conversation_id="a/b?c#{tags.brand}", tags={"brand": "x y"})
    assert (
        webhooks.build_conversation_url(alert) == "https://support.example/x%20y/a%2Fb%3Fc%23%7Btags.brand%7D"
    )
    assert webhooks.build_conversation_url(make_alert()) is None
