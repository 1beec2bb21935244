"""Decodes Avro payloads with the writer's schema from a Confluent schema registry."""

import json
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from emowatch.errors import InvalidRecordError, RegistryUnavailableError
from emowatch.ingest.formats.envelopes import JSON_DECODER

_REQUEST_TIMEOUT_SECONDS = 10.0
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)
"""The registry's codes for a missing subject, version and schema. Any other 404 indicates a wrong URL."""


class AvroDecoder:
    """Decodes Avro payloads, and caches each schema after its first use."""

    def __init__(self, registry_url: str) -> None:
        """Create a client for `registry_url`, which may contain a user name and a password."""
        url_parts = urlsplit(registry_url)
        credentials, _, host = url_parts.netloc.rpartition("@")
        # Error messages include this URL, so it must not contain the credentials.
        self._url = url_parts._replace(netloc=host).geturl().rstrip("/")
        # The worker retries outages itself, and reports them in its readiness probe.
        config = {"url": self._url, "timeout": _REQUEST_TIMEOUT_SECONDS, "max.retries": 0}
        if credentials:
            user_name, _, password = unquote(credentials).partition(":")
            config["basic.auth.user.info"] = f"{user_name}:{password}"
        self._client = SchemaRegistryClient(config)
        self._schemas_by_prefix: dict[bytes, Any] = {}

    def decode(self, prefix: bytes, payload: bytes) -> object:
        """Return `payload` as JSON types, with the schema that the schema ID `prefix` identifies.

        Raises:
            InvalidRecordError: The schema is missing, is not Avro, or does not match `payload`.
            RegistryUnavailableError: The request to the registry failed.
        """
        if prefix not in self._schemas_by_prefix:
            self._schemas_by_prefix[prefix] = self._load_schema(prefix)
        try:
            record = fastavro.schemaless_reader(BytesIO(payload), self._schemas_by_prefix[prefix], None)
        except Exception:  # Malformed bytes raise many exception types, whose messages may include them.
            raise InvalidRecordError("the Avro payload does not match its schema") from None
        return JSON_DECODER.decode(json.dumps(record, default=_convert_to_string))

    def _load_schema(self, prefix: bytes) -> Any:
        if prefix[0]:
            guid = str(UUID(bytes=prefix[1:]))
            path, request = f"schemas/guids/{guid}", partial(self._client.get_schema_by_guid, guid)
        else:
            schema_id = int.from_bytes(prefix[1:])
            path, request = f"schemas/ids/{schema_id}", partial(self._client.get_schema, schema_id)
        try:
            return self._parse_schema(self._fetch_schema(path, request), {})
        except (InvalidRecordError, RegistryUnavailableError):
            raise
        except Exception:
            raise InvalidRecordError(f"the record's schema, {path}, is not valid Avro") from None

    def _parse_schema(self, schema: Schema, named_types: dict[str, Any]) -> Any:
        """Parse `schema`, after adding the schemas that it references to `named_types`."""
        if schema.schema_type == "JSON":
            raise InvalidRecordError("the record has a JSON Schema, but is not JSON")
        if schema.schema_type != "AVRO":
            raise InvalidRecordError("Protobuf is not supported")
        for reference in schema.references or ():
            if reference.name not in named_types:
                assert reference.subject is not None
                assert reference.version is not None
                self._parse_schema(self._fetch_version(reference.subject, reference.version), named_types)
        assert schema.schema_str is not None
        # The parsed schema keeps `named_types`, so that the reader can resolve the references.
        return fastavro.parse_schema(json.loads(schema.schema_str), named_types)

    def _fetch_version(self, subject: str, version: int) -> Schema:
        return self._fetch_schema(
            f"subjects/{subject}/versions/{version}",
            lambda: self._client.get_version(subject, version).schema,
        )

    def _fetch_schema(self, path: str, request: Callable[[], Schema]) -> Schema:
        """Call `request`, and translate its errors. `path` identifies the schema in error messages."""
        try:
            schema = request()
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND_ERROR_CODES:
                raise InvalidRecordError(f"the schema registry has no {path}") from None
            raise RegistryUnavailableError(
                f"the schema registry at {self._url} returned HTTP {error.http_status_code} and no schema"
            ) from None
        except Exception as error:  # The client does not wrap transport errors or response parsing errors.
            raise RegistryUnavailableError(f"the schema registry at {self._url}: {error}") from None
        if schema.schema_str is None:
            # The client caches this response, so discard it to let a retry reach the registry.
            self._client.clear_caches()  # type: ignore[no-untyped-call]
            raise RegistryUnavailableError(
                f"the schema registry at {self._url} returned no schema for {path}"
            )
        return schema


def _convert_to_string(value: object) -> str:
    """Convert bytes, timestamps, decimals and UUIDs, which JSON cannot represent."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
