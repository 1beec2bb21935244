"""The configuration that every command and the Python API share."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, FilePath, IPvAnyNetwork, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from emowatch.config.durations import Seconds
from emowatch.config.url_templates import UrlTemplate


class Settings(BaseSettings):
    """Every setting, read from keyword arguments or from environment variables prefixed `EMOWATCH_`."""

    model_config = SettingsConfigDict(
        env_prefix="EMOWATCH_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    # The model
    model: Path | None = None
    """A model directory to run in-process instead of the shipped model."""
    threads: int | None = Field(None, ge=1)
    """The number of threads for in-process inference."""
    triton: str | None = None
    """The host:port of Triton's gRPC service. If it is unset, the model runs in-process."""
    triton_timeout: Seconds = Field(30, gt=0)
    """The timeout of one request, after which Triton is considered unavailable."""
    triton_tls: bool = False
    """Whether to use TLS. Setting a CA or a client certificate also enables it."""
    triton_ca: FilePath | None = None
    """A PEM file of the certificate authorities to trust, instead of the public ones."""
    triton_cert: FilePath | None = None
    triton_key: FilePath | None = None

    # Input
    sources: Path | None = None
    """A YAML file of named sources, each of which is an input format with options."""
    schema_registry: str | None = Field(None, pattern=r"^https?://\S+$", repr=False)
    """The URL of a Confluent schema registry, for Avro."""

    # The monitor
    rules: Path | None = None
    """A YAML file of alert rules. If it is unset, the built-in rules apply."""
    webhooks: Path | None = None
    """A YAML file of the receivers to which workers send alerts."""
    redact: bool = True
    track_slots: bool = False
    """Whether emotion events list the slots that the model predicts to be filled."""
    silence: Seconds = Field(30 * 60, gt=0)
    """The idle timeout: a conversation ends when no turn has arrived for this long."""
    retention: Seconds = 24 * 3600
    """A conversation is deleted when no turn has arrived for this long."""
    alert_retention: Seconds = 30 * 86400
    """A conversation with an alert is kept for at least this long after the alert."""
    trend_tags: Annotated[list[str], NoDecode] = []
    """The tags by which trends are counted. The default is every tag whose name is not personal."""

    # The store
    redis: str | None = Field(None, repr=False)
    """A redis://, rediss:// or unix:// URL."""
    redis_prefix: str = "emowatch"
    data_dir: Path | None = None
    """The directory of the SQLite store, which is used if `redis` is unset."""

    # Kafka
    kafka: str | None = None
    """The bootstrap servers, separated by commas."""
    topic_prefix: str = Field("emowatch", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The name prefix of emowatch's own topics."""
    topics: Annotated[list[str], NoDecode] = []
    """The comma-separated input topics, each `topic` or `topic=format`. The default is `<prefix>.turns`."""
    group: str | None = None
    """The workers' consumer group. The default is the topic prefix."""
    create_topics: bool = True
    partitions: int = Field(12, ge=1)
    """The partition count of the topics that emowatch creates. It limits the number of scoring workers."""
    replication: int | None = Field(None, ge=1)
    """The replication factor of created topics. The default is 3, or the broker count if that is lower."""
    session_timeout: Seconds = Field(20, ge=1)
    """A worker loses its partitions if the broker receives no heartbeat from it for this long."""
    kafka_tls: bool = False
    """Whether to use TLS. Setting a CA or a client certificate also enables it."""
    kafka_ca: Path | None = None
    """A PEM file of the certificate authorities to trust, instead of the system's."""
    kafka_cert: Path | None = None
    kafka_key: Path | None = None
    kafka_key_password: SecretStr | None = None
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None

    # Metrics
    metric_tags: Annotated[list[str], NoDecode] = []
    """The tags that become labels, separated by commas."""
    metric_tag_values: int = Field(50, ge=1)
    """The maximum number of values, or combinations of values, of `metric_tags` with their own series."""

    # The dashboard
    token: SecretStr | None = Field(None, min_length=16)
    """The token that grants access to the whole API and the dashboard."""
    ingest_token: SecretStr | None = Field(None, min_length=16)
    """The token that only permits a producer to send turns."""
    user_header: str | None = None
    """The header in which a trusted proxy sends the name of the authenticated user."""
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode] = []
    """Comma-separated addresses or networks. If the server listens on loopback, the default is this host."""
    allowed_hosts: Annotated[list[str], NoDecode] = []
    """The host names by which a proxy's users reach the server, separated by commas."""
    chat_url: UrlTemplate | None = None
    """The URL template of a chat in its source tool, with {conversation_id} or {tags.NAME} placeholders."""

    @field_validator("topics", "trend_tags", "trusted_proxies", "allowed_hosts", "metric_tags", mode="before")
    @classmethod
    def _split_comma_separated(cls, value: object) -> object:
        if isinstance(value, str):
            return [item.strip() for item in value.split(",") if item.strip()]
        return value

    @field_validator("schema_registry")
    @classmethod
    def _require_avro_extra(cls, url: str | None) -> str | None:
        if url:
            try:
                # `find_spec` would also accept a confluent-kafka that lacks its `schemaregistry` extra.
                import_module("confluent_kafka.schema_registry")
                import_module("fastavro")
            except ImportError as error:
                raise ValueError(f"needs the Avro extra ({error}): pip install 'emowatch[avro]'") from None
        return url

    @model_validator(mode="after")
    def _validate_triton_certificate(self) -> Self:
        if bool(self.triton_cert) != bool(self.triton_key):
            raise ValueError("EMOWATCH_TRITON_CERT and EMOWATCH_TRITON_KEY must be set together")
        return self

    @model_validator(mode="after")
    def _validate_retention(self) -> Self:
        if self.retention <= self.silence:
            raise ValueError(
                "EMOWATCH_RETENTION must be longer than EMOWATCH_SILENCE;"
                f" they are {self.retention:.10g}s and {self.silence:.10g}s"
            )
        return self
