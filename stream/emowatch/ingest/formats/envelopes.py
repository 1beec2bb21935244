"""Extracts a record's payload from JSON, Confluent's wire format and CloudEvents."""

import json
from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any

from emowatch import limits
from emowatch.errors import InvalidRecordError

Headers = Mapping[str, bytes]
"""The headers of a Kafka record or an HTTP request, keyed by lower-case name."""

# Python serializes a missing number as NaN, which is not valid JSON. Decode it as null.
JSON_DECODER = json.JSONDecoder(parse_constant=lambda _: None)

_PREFIX_LENGTHS = {0: 5, 1: 17}
"""The length of a schema ID prefix by its magic byte: 0 precedes an integer ID, and 1 a GUID."""


def parse_payload(
    value: bytes, headers: Headers, decode_avro: Callable[[bytes, bytes], object] | None
) -> object:
    """Return the JSON or Avro payload of the record `value`.

    A schema ID may be in `headers` or at the start of `value`. `decode_avro` receives that prefix and the
    payload, and its exceptions propagate.

    Raises:
        InvalidRecordError: The record is too large or malformed, or is Avro and `decode_avro` is None.
    """
    if len(value) > limits.MAX_RECORD_BYTES:
        raise InvalidRecordError(
            f"the record has at least {len(value):,} bytes,"
            f" over the limit of {limits.MAX_RECORD_BYTES:,} bytes"
        )
    prefix = headers.get("__value_schema_id")
    if not prefix and value and (prefix_length := _PREFIX_LENGTHS.get(value[0])):
        prefix, value = value[:prefix_length], value[prefix_length:]
    if not prefix:
        return parse_json(value)
    if len(prefix) != _PREFIX_LENGTHS.get(prefix[0]):
        raise InvalidRecordError(f"the {len(prefix)}-byte schema ID prefix is not in Confluent's wire format")
    try:
        # One or two bytes of Avro can also be a valid JSON number, so accept only objects and lists.
        if isinstance(payload := parse_json(value), dict | list):
            return payload
    except InvalidRecordError:
        pass
    if decode_avro is None:
        raise InvalidRecordError(
            "the record has a schema ID, and is not JSON: for Avro, set EMOWATCH_SCHEMA_REGISTRY"
        )
    return decode_avro(prefix, value)


def parse_json(value: bytes | str) -> object:
    """Return `value` parsed as JSON. Raise `InvalidRecordError`, without the content, if it is malformed."""
    # Every handler uses `from None`: the original exceptions hold the record, and tracebacks are logged.
    try:
        return JSON_DECODER.decode(value if isinstance(value, str) else value.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InvalidRecordError(f"not UTF-8 at byte {error.start + 1}: save or send it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidRecordError(
            f"not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
        ) from None
    except RecursionError:
        raise InvalidRecordError("the record is nested too deeply") from None
    except ValueError:
        raise InvalidRecordError("a number in the record has too many digits") from None


def parse_cloudevent_headers(headers: Headers) -> dict[str, Any]:
    """Return the attributes of a binary-mode CloudEvent in `headers`, or an empty dictionary."""
    attributes = {
        name[3:]: value.decode(errors="replace")
        for name, value in headers.items()
        if name[:3] in ("ce_", "ce-")
    }
    return attributes if "specversion" in attributes else {}


def is_cloudevent(record: dict[str, Any]) -> bool:
    """Return whether `record` is a structured-mode CloudEvent."""
    return "specversion" in record and "id" in record and "source" in record and "type" in record


def extract_cloudevent_data(event: dict[str, Any]) -> object:
    """Return the parsed payload of the CloudEvent `event`. Raise `InvalidRecordError` if it is malformed."""
    data = event.get("data")
    if (encoded := event.get("data_base64")) is not None:
        try:
            data = b64decode(encoded)
        except (ValueError, TypeError):
            raise InvalidRecordError("data_base64 is not base64") from None
    return parse_json(data) if isinstance(data, str | bytes) else data
