"""Decodes raw records according to a source, which is an input format with user-defined options."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from emowatch.config.strict_model import StrictConfigModel
from emowatch.domain.turns import Turn
from emowatch.errors import InvalidRecordError
from emowatch.ingest import formats
from emowatch.ingest.formats import envelopes
from emowatch.ingest.formats.parsed_items import ItemCollector
from emowatch.settings import Settings

if TYPE_CHECKING:
    from emowatch.ingest.formats.expressions import Expression


class UnknownSourceError(ValueError):
    """No source has the requested name. The message lists the valid names."""


class WrongFormatError(InvalidRecordError):
    """The record matches another format, whose name is in `format`."""

    def __init__(self, reason: str, format: str) -> None:
        super().__init__(reason)
        self.format = format


def _compile_expression(text: str) -> "Expression":
    from emowatch.ingest.formats.expressions import Expression

    return Expression(text)


_ExpressionText = Annotated[str, AfterValidator(lambda text: _compile_expression(text).text)]


class SourceConfig(StrictConfigModel):
    """One entry of a sources file. docs/formats.md describes each field."""

    format: str
    map: dict[str, _ExpressionText] = Field(default_factory=dict)
    each: _ExpressionText | None = None
    filter: _ExpressionText | None = None
    tags: dict[str, _ExpressionText] = Field(default_factory=dict)
    speakers: dict[str, Literal["user", "system", "bot", "agent"]] = Field(default_factory=dict)
    id_prefix: str = Field("", max_length=64)
    wants_human: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_format_options(self) -> Self:
        if self.format not in formats.FORMATS:
            raise ValueError(f"format should be one of: {', '.join(formats.FORMATS)}; got {self.format!r}")
        fields = [*Turn.model_fields, "label"] if self.format == "mapped" else ["conversation_id"]
        if unknown_fields := [name for name in self.map if name not in fields]:
            raise ValueError(
                f"the {self.format} format can map {', '.join(fields)}, but not {unknown_fields[0]}"
            )
        for name, supported_formats in (
            ("each", ["mapped"]),
            ("speakers", ["native", "mapped"]),
            ("wants_human", ["rasa"]),
        ):
            if getattr(self, name) and self.format not in supported_formats:
                raise ValueError(
                    f"{name} is only for the format {' or '.join(supported_formats)}, not {self.format}"
                )
        return self


class _SourcesFile(StrictConfigModel):
    sources: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)], SourceConfig]


class SourceDecoder:
    """Decodes the records of one source, and applies its filter, field mappings and tags."""

    def __init__(
        self, name: str, config: SourceConfig, decode_avro: Callable[[bytes, bytes], object] | None = None
    ) -> None:
        """Compile the expressions in `config`. `decode_avro` is None if there is no schema registry."""
        self.name = name
        self.config = config
        self.field_expressions = {name: _compile_expression(text) for name, text in config.map.items()}
        self._decode_avro = decode_avro
        self._filter = _compile_expression(config.filter) if config.filter else None
        self._tag_expressions = {name: _compile_expression(text) for name, text in config.tags.items()}
        self._format: formats.Format
        if config.format == "mapped":
            from emowatch.ingest.formats.mapped import MappedFormat

            self._format = MappedFormat(
                self.field_expressions, _compile_expression(config.each) if config.each else None
            )
        else:
            self._format = formats.load_format(config.format)
        speakers = {name.casefold(): speaker for name, speaker in config.speakers.items()}
        source_tag = None if name == "native" else name
        self._create_collector = partial(
            ItemCollector,
            self._format.FIELD_NAMES,
            config.id_prefix,
            speakers,
            config.wants_human,
            source_tag,
        )

    def decode(self, value: bytes, headers: envelopes.Headers | None = None) -> ItemCollector:
        """Return a collector with the items in the record `value`, which may have none.

        `headers` may carry a schema ID or the attributes of a CloudEvent.

        Raises:
            InvalidRecordError: The record cannot be parsed, or does not match the format.
            RegistryUnavailableError: The record's Avro schema could not be fetched.
        """
        try:
            payload = envelopes.parse_payload(value, headers or {}, self._decode_avro)
        except InvalidRecordError as error:
            if self.config.format == "otel" and value.startswith(b"\n"):  # the Protobuf tag of field 1
                raise InvalidRecordError(
                    "this looks like Protobuf: set `encoding: otlp_json` in the exporter"
                ) from error
            raise
        collector = self._create_collector()
        if cloudevent := envelopes.parse_cloudevent_headers(headers) if headers else {}:
            collector.set_envelope(cloudevent)
        try:
            self._parse_payload(payload, cloudevent, collector)
        except RecursionError:
            raise InvalidRecordError("the record is nested too deeply") from None
        return collector

    def _parse_payload(self, payload: object, cloudevent: dict[str, Any], collector: ItemCollector) -> None:
        if not isinstance(payload, list):
            self._parse_record(payload, cloudevent, collector)
            return
        for item_number, record in enumerate(payload, start=1):
            try:
                self._parse_record(record, cloudevent, collector)
            except InvalidRecordError as error:
                error.args = (f"item {item_number} of the list: {error}",)
                raise

    def _parse_record(self, record: object, cloudevent: dict[str, Any], collector: ItemCollector) -> None:
        if not isinstance(record, dict):
            raise InvalidRecordError(f"a record should be a JSON object with {self._format.REQUIRED_FIELDS}")
        if envelopes.is_cloudevent(record):
            if (data := envelopes.extract_cloudevent_data(record)) is not None:
                collector.set_envelope(record)
                self._parse_payload(data, record, collector)
                collector.set_envelope({})
            return
        if cloudevent:
            record = record | {"cloudevent": cloudevent}
        try:
            if not self._apply_expressions(record, collector):
                return
        except InvalidRecordError:
            # An ignored record, such as a private note, must not produce a dead letter.
            if self._is_ignored_by_format(record):
                return
            raise
        try:
            if self.config.format != "native" and not self._format.matches_record(record):
                raise InvalidRecordError(
                    f"not {self.config.format}, whose records have {self._format.REQUIRED_FIELDS}"
                )
            self._format.parse_record(record, collector)
        except InvalidRecordError:
            matches_format = (
                bool(self.field_expressions)
                if self.config.format == "mapped"
                else self._format.matches_record(record)
            )
            detected_format = None if matches_format else formats.detect_format(record)
            if detected_format is None or (detected_format == "native" and self.config.format == "mapped"):
                raise
            raise WrongFormatError(
                f"this looks like the format {detected_format}, but was read as {self.name}", detected_format
            ) from None

    def _apply_expressions(self, record: dict[str, Any], collector: ItemCollector) -> bool:
        """Set the tags and conversation ID of `collector`. Return whether `record` passes the filter."""
        if self._filter and not self._filter.is_true_for(record):
            return False
        if self._tag_expressions:
            tags = {name: expression.evaluate(record) for name, expression in self._tag_expressions.items()}
            collector.tags = {name: value for name, value in tags.items() if value is not None}
        if self.field_expressions and self.config.format != "mapped":
            collector.conversation_id = self.field_expressions["conversation_id"].evaluate(record)
        return True

    def _is_ignored_by_format(self, record: dict[str, Any]) -> bool:
        if not self._format.matches_record(record):
            return False
        self._format.parse_record(record, collector := self._create_collector())
        return not (collector.items or collector.errors)


class SourceRegistry:
    """Provides a decoder for each built-in format and each entry of the sources file.

    An entry replaces the built-in format of the same name.
    """

    def __init__(self, settings: Settings) -> None:
        """Load the sources file in `settings`, without a request to the schema registry.

        Raises:
            YamlError: The sources file is unreadable or invalid.
        """
        self._configs: Mapping[str, SourceConfig] = {}
        if settings.sources:
            from emowatch.config.yaml_file import YamlFile

            self._configs = YamlFile(settings.sources, _SourcesFile).content.sources
        self._decode_avro = None
        if settings.schema_registry:
            from emowatch.ingest.formats.avro import AvroDecoder

            self._decode_avro = AvroDecoder(settings.schema_registry).decode
        self.names = list(dict.fromkeys([*formats.FORMATS, *self._configs]))
        self._decoders: dict[str, SourceDecoder] = {}

    def __getitem__(self, name: str) -> SourceDecoder:
        """Return the cached decoder of the source `name`, or raise `UnknownSourceError`."""
        if name not in self._decoders:
            if name not in self.names:
                raise UnknownSourceError(f"should be one of: {', '.join(self.names)}; got {name!r}")
            config = self._configs.get(name) or SourceConfig.model_construct(format=name)
            self._decoders[name] = SourceDecoder(name, config, self._decode_avro)
        return self._decoders[name]

    def build_decoder(self, name: str, **overrides: Any) -> SourceDecoder:
        """Return a new decoder for the source `name`, with `overrides` merged into its configuration.

        Raises:
            UnknownSourceError: No source is called `name`.
            pydantic.ValidationError: The merged configuration is invalid.
        """
        config = self[name].config.model_dump()
        for option_name, value in overrides.items():
            config[option_name] = config[option_name] | value if isinstance(value, dict) else value
        if config["map"] and config["format"] == "native":
            config["format"] = "mapped"
        return SourceDecoder(name, SourceConfig(**config), self._decode_avro)


NATIVE_DECODER = SourceDecoder("native", SourceConfig.model_construct(format="native"))
