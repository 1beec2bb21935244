"""Kafka client options and topic names, shared by every command that uses Kafka."""

import re
import ssl
from dataclasses import dataclass, field
from typing import Any, Self

from emowatch.config.yaml_file import YamlError
from emowatch.ingest.sources import SourceRegistry
from emowatch.settings import Settings


class KafkaSettingsError(ValueError):
    """A Kafka setting is invalid. The message names the setting."""


@dataclass(frozen=True)
class Topics:
    """The topic names and the consumer group of a deployment."""

    inputs: dict[str, str]
    """Maps each input topic to the name of its format or source."""
    sources: SourceRegistry = field(compare=False)
    internal: str
    """The topic of accepted turns, keyed by conversation id. Intake writes it and the monitor reads it."""
    events: str
    alerts: str
    dead_letters: str
    group: str

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the topics that `settings` configures.

        Raises:
            KafkaSettingsError: An input topic, its format or the sources file is invalid.
        """
        prefix = settings.topic_prefix
        entries = (entry.partition("=") for entry in settings.topics or [f"{prefix}.turns"])
        try:
            sources = SourceRegistry(settings)
        except YamlError as error:
            raise KafkaSettingsError(str(error)) from None
        topics = cls(
            sources=sources,
            inputs={topic.strip(): source_name.strip() or "native" for topic, _, source_name in entries},
            internal=f"{prefix}.internal",
            events=f"{prefix}.events",
            alerts=f"{prefix}.alerts",
            dead_letters=f"{prefix}.dead-letters",
            group=settings.group or prefix,
        )
        for topic, source_name in topics.inputs.items():
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
                raise KafkaSettingsError(f"EMOWATCH_TOPICS: {topic!r} is not a topic name")
            if topic in topics.produced:
                raise KafkaSettingsError(f"EMOWATCH_TOPICS: {topic} is a topic that emowatch writes")
            if source_name not in sources.names:
                raise KafkaSettingsError(
                    f"EMOWATCH_TOPICS: {source_name!r} is not one of {', '.join(sources.names)}"
                )
        return topics

    @property
    def consumed(self) -> list[str]:
        """The topics that the workers' consumer group reads."""
        return [*self.inputs, self.internal]

    @property
    def produced(self) -> list[str]:
        """The topics that the workers write."""
        return [self.internal, self.events, self.alerts, self.dead_letters]

    @property
    def all(self) -> list[str]:
        """The input topics, followed by the topics that the workers write."""
        return [*self.inputs, *self.produced]


def build_client_options(settings: Settings) -> dict[str, Any]:
    """Return the keyword arguments that `settings` specifies for every aiokafka client.

    Raises:
        KafkaSettingsError: The bootstrap servers, TLS settings or SASL settings are invalid.
    """
    servers = (settings.kafka or "").replace(",", " ").split()
    if not servers or not all(
        re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?", server) for server in servers
    ):
        # The message omits the value, because a URL can contain a password.
        raise KafkaSettingsError(
            "set EMOWATCH_KAFKA (or --kafka) to the brokers' host:port, separated by commas"
        )
    ssl_context, sasl_options = _create_ssl_context(settings), _build_sasl_options(settings)
    return {
        "bootstrap_servers": servers,
        "client_id": "emowatch",
        "security_protocol": ("SASL_" if sasl_options else "") + ("SSL" if ssl_context else "PLAINTEXT"),
        "ssl_context": ssl_context,
        **sasl_options,
    }


def _create_ssl_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.kafka_key and not settings.kafka_cert:
        raise KafkaSettingsError("EMOWATCH_KAFKA_KEY requires EMOWATCH_KAFKA_CERT")
    if not (settings.kafka_tls or settings.kafka_ca or settings.kafka_cert):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca)
    except OSError as error:
        raise KafkaSettingsError(f"EMOWATCH_KAFKA_CA: cannot load {settings.kafka_ca}: {error}") from error
    if settings.kafka_cert:
        # If `password` were None, OpenSSL would block on an interactive prompt.
        password = settings.kafka_key_password.get_secret_value() if settings.kafka_key_password else ""
        try:
            context.load_cert_chain(settings.kafka_cert, settings.kafka_key, password)
        except OSError as error:
            raise KafkaSettingsError(
                f"EMOWATCH_KAFKA_CERT: cannot load {settings.kafka_cert}"
                f" with EMOWATCH_KAFKA_KEY and its password: {error}"
            ) from error
    return context


def _build_sasl_options(settings: Settings) -> dict[str, str]:
    mechanism, username, password = settings.kafka_sasl, settings.kafka_username, settings.kafka_password
    if not (mechanism or username or password):
        return {}
    if not (mechanism and username and password):
        raise KafkaSettingsError(
            "SASL requires all of EMOWATCH_KAFKA_SASL, EMOWATCH_KAFKA_USERNAME and EMOWATCH_KAFKA_PASSWORD"
        )
    return {
        "sasl_mechanism": mechanism,
        "sasl_plain_username": username,
        "sasl_plain_password": password.get_secret_value(),
    }
