"""Checks of the model, in Triton or in-process, and of the rules and webhooks that depend on it."""

from collections.abc import Iterator

from emowatch.doctor import TIMEOUT_SECONDS, CheckResult
from emowatch.errors import EngineUnavailableError, ModelChangedError, ModelError
from emowatch.model.engine import InferenceInput
from emowatch.model.factory import open_engine
from emowatch.model.manifest import Manifest
from emowatch.rules.loader import RulesError, RuleSet
from emowatch.settings import Settings
from emowatch.webhooks.config import WebhooksConfig


def check_model(settings: Settings) -> tuple[Manifest | None, list[CheckResult]]:
    """Test the model in `settings`. Return its manifest (None on failure) and the results."""
    try:
        engine = open_engine(settings.model_copy(update={"triton_timeout": TIMEOUT_SECONDS}))
        engine.step([InferenceInput("Hello.", "user", (), b"")])
    except EngineUnavailableError as error:
        remedy = (
            "Check that EMOWATCH_TRITON is the host:port of the gRPC service (8001 by default), that the TLS"
            " settings match the server's, and that its log shows the model `emowatch` as READY."
        )
        return None, [CheckResult("problem", str(error), remedy)]
    except ModelChangedError:
        return None, [CheckResult("warning", "Triton is changing models.", "Run this again.")]
    except (ModelError, ValueError) as error:
        return None, [
            CheckResult("problem", str(error), "Use a directory written by `emowatch-trainer export`.")
        ]

    manifest = engine.manifest
    location = f"in Triton at {settings.triton}" if settings.triton else "in-process"
    languages = ", ".join(manifest.languages)
    results = [
        CheckResult(
            "ok",
            f"{manifest.id} runs {location} on {engine.provider}, and supports {languages}",
        ),
        CheckResult("note", f"Licence: {manifest.licence}"),
        *(CheckResult("note", f"Trained on {source.name}: {source.licence}") for source in manifest.data),
    ]
    if settings.triton and settings.model:
        results.append(CheckResult("warning", "EMOWATCH_MODEL is ignored, since EMOWATCH_TRITON is set."))
    return manifest, results


def check_alerts(
    settings: Settings, manifest: Manifest | None, webhooks: WebhooksConfig
) -> Iterator[CheckResult]:
    """Yield whether `settings.rules` is valid for `manifest`, and each rule named in `webhooks` exists.

    If `manifest` is None, only the syntax of the rules is checked.
    """
    try:
        rule_set = RuleSet(settings.rules)
        if manifest is None:
            yield CheckResult("note", "Without the model, only the rules' syntax was checked.")
            return
        rule_set.validate_against_model(manifest)
    except RulesError as error:
        yield CheckResult("problem", str(error))
        return
    rule_names = [rule.name for rule in rule_set.select_rules(manifest)]
    yield CheckResult("ok", f"Rules: {', '.join(rule_names) or 'none'}")
    for receiver in webhooks.receivers:
        if unknown_names := [name for name in receiver.rules if name not in rule_names]:
            message = f"Webhook {receiver.name} refers to unknown rules: {', '.join(unknown_names)}."
            yield CheckResult("problem", message, f"Correct the names in {settings.webhooks}.")
        else:
            yield CheckResult("ok", f"Webhook {receiver.name}: {receiver.format}, to {receiver.url.host}")
