"""Runs every check, in the order of the report."""

import os
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from emowatch.config.yaml_file import YamlError
from emowatch.doctor import CheckResult
from emowatch.doctor.kafka import check_kafka, list_required_acls
from emowatch.doctor.model import check_alerts, check_model
from emowatch.doctor.store import build_redis_acl, check_store
from emowatch.settings import Settings
from emowatch.webhooks.config import WebhooksConfig, load_webhooks


def run_all_checks(settings: Settings) -> Iterator[tuple[str, Iterable[CheckResult]]]:
    """Check `settings`, and yield the heading and the results of each section.

    The checks run lazily, so that a slow server does not delay the output of earlier results.
    """
    try:
        webhooks, webhook_errors = load_webhooks(settings.webhooks), []
    except YamlError as error:
        webhooks, webhook_errors = WebhooksConfig(), [CheckResult("problem", str(error))]
    if settings_results := [*webhook_errors, *_check_variable_names()]:
        yield "Settings", settings_results
    yield "Kafka", check_kafka(settings)
    yield "Store", check_store(settings)
    manifest, model_results = check_model(settings)
    yield "Model", model_results
    yield "Alerts", check_alerts(settings, manifest, webhooks)
    acl = CheckResult("note", f"Redis ACL: {build_redis_acl(settings)}")
    yield "Topics and permissions that workers need", [*list_required_acls(settings, webhooks), acl]


def _check_variable_names() -> Iterator[CheckResult]:
    setting_names = Settings.model_fields
    for variable in os.environ:
        prefix, _, name = variable.lower().partition("_")
        if (
            prefix == "emowatch"
            and name not in setting_names
            and (matches := get_close_matches(name, setting_names, 1, 0.8))
        ):
            yield CheckResult(
                "warning", f"{variable} is not a setting.", f"Did you mean EMOWATCH_{matches[0].upper()}?"
            )
