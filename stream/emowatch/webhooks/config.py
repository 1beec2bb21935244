"""The schema of the webhooks file: receivers, their alert filters, and the conversation URL template."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)

from emowatch.config.durations import Seconds
from emowatch.config.url_templates import UrlTemplate, build_conversation_url
from emowatch.config.yaml_file import YamlFile
from emowatch.domain.events import AlertEvent, Severity
from emowatch.domain.turns import TagValue
from emowatch.rules.definitions import OneOrMore

_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
_SECRET_PATTERN = re.compile(r"whsec_[A-Za-z0-9+/]{32,}={0,2}")


def _expand_environment_variables(value: object) -> object:
    """Substitute each `${NAME}` in `value`, so that the file does not have to contain secrets."""
    if not isinstance(value, str):
        return value
    for name in _VARIABLE_PATTERN.findall(value):
        if not os.environ.get(name):
            raise ValueError(f"the environment variable {name} is not set")
    return _VARIABLE_PATTERN.sub(lambda match: os.environ[match[1]].strip(), value)


class Receiver(BaseModel):
    """A webhook endpoint, with its alert filters and queue limits."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    """Identifies the receiver's queue and labels its metrics."""
    url: Annotated[HttpUrl, BeforeValidator(_expand_environment_variables)] = Field(repr=False)
    format: Literal["json", "slack"] = "json"
    secret: Annotated[SecretStr | None, BeforeValidator(_expand_environment_variables)] = None
    rules: OneOrMore[str] = Field(default_factory=list)
    severities: OneOrMore[Severity] = Field(default_factory=list)
    tags: dict[str, OneOrMore[TagValue]] = {}
    send_resolved: bool = True
    max_queued: int = Field(10_000, ge=1)
    max_age: Seconds = Field(3600, gt=0)
    """An alert is not delivered once its turn is older than this."""

    @field_validator("secret")
    @classmethod
    def _validate_secret_format(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None:
            value = secret.get_secret_value()
            if not _SECRET_PATTERN.fullmatch(value) or len(value.removeprefix("whsec_")) % 4:
                raise ValueError("should be whsec_ followed by the output of `openssl rand -base64 32`")
        return secret

    @model_validator(mode="after")
    def _require_secret_for_json(self) -> Self:
        if self.format == "json" and self.secret is None:
            raise ValueError("requires a `secret` to sign requests, or `format: slack`")
        return self

    def matches_alert(self, alert: AlertEvent) -> bool:
        """Return whether `alert` passes the status, rule, severity and tag filters."""
        return (
            (self.send_resolved or alert.status == "firing")
            and (not self.rules or alert.rule in self.rules)
            and (not self.severities or alert.severity in self.severities)
            and all(alert.tags.get(name) in values for name, values in self.tags.items())
        )


class WebhooksConfig(BaseModel):
    """The content of the webhooks file."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    receivers: list[Receiver] = []
    conversation_url: UrlTemplate | None = None
    """A URL template with `{conversation_id}` or `{tags.NAME}` placeholders."""

    @field_validator("receivers")
    @classmethod
    def _require_unique_names(cls, receivers: list[Receiver]) -> list[Receiver]:
        for name, count in Counter(receiver.name for receiver in receivers).items():
            if count > 1:
                raise ValueError(f"has {count} receivers named {name}")
        return receivers

    def build_conversation_url(self, alert: AlertEvent) -> str | None:
        """Return the URL of `alert`'s conversation, or None if the template or a tag in it is missing."""
        return build_conversation_url(self.conversation_url, alert.conversation_id, alert.tags)


def load_webhooks(path: Path | None) -> WebhooksConfig:
    """Load the webhooks file at `path`, or return a configuration with no receivers if `path` is None.

    Raises:
        YamlError: The file is unreadable or invalid.
    """
    return YamlFile(path, WebhooksConfig).content if path else WebhooksConfig()
