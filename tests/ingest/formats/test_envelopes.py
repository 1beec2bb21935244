"""Record envelopes, and decoding with a schema registry."""

import json
import socket
from base64 import b64encode
from uuid import UUID

import pytest

from emowatch.errors import InvalidRecordError, RegistryUnavailableError
from emowatch.settings import Settings
from tests.support.dialogue import make_user_turn
from tests.support.registry import TURN_SCHEMA, FakeSchemaRegistry, encode_avro, make_schema_id_prefix
from tests.support.writers import (
    START_TIME,
    make_cloudevent,
    make_messages,
    make_openai_call,
    make_rasa_event,
)

EVENT_TIME = "2026-09-21T10:00:00Z"
JSON_TURN = json.dumps(make_user_turn("hello")).encode()
GUID = UUID(int=7)
AVRO_TURN = {"conversation_id": 17, "speaker": "CUSTOMER", "text": "café", "timestamp": START_TIME * 1000}


@pytest.fixture
def registry():
    with FakeSchemaRegistry() as registry:
        yield registry


def test_cloudevent_supplies_default_id_and_timestamp_in_every_mode(make_feeder):
    attributes = {
        "specversion": b"1.0",
        "id": b"e",
        "source": b"/chat",
        "type": b"said",
        "time": EVENT_TIME.encode(),
    }
    cases = [
        (make_cloudevent("e", make_user_turn("hello"), time=EVENT_TIME), None),
        (make_cloudevent("e", JSON_TURN.decode(), time=EVENT_TIME), None),
        (make_cloudevent("e", None, data_base64=b64encode(JSON_TURN).decode(), time=EVENT_TIME), None),
        (
            [
                make_cloudevent("d", make_user_turn("first")),
                make_cloudevent("e", make_user_turn("hello"), time=EVENT_TIME),
            ],
            None,
        ),
        (JSON_TURN, {f"ce_{name}": value for name, value in attributes.items()}),
        (JSON_TURN, {f"ce-{name}": value for name, value in attributes.items()}),
    ]
    for record, headers in cases:
        turn = make_feeder("native").decode_record(record, headers)[-1]
        assert (turn.text, turn.turn_id, turn.timestamp.hour) == ("hello", "/chat/e/0", 10)


def test_payload_id_and_timestamp_override_cloudevent(make_feeder):
    (turn,) = make_feeder("native").decode_record(
        make_cloudevent("e", make_user_turn("hello", turn_id="own", timestamp=START_TIME), time=EVENT_TIME)
    )
    assert (turn.turn_id, turn.timestamp.timestamp()) == ("own", START_TIME)


def test_duplicate_cloudevent_is_processed_once_and_filter_can_use_its_type(make_feeder):
    message, restart = (
        make_cloudevent("1", make_rasa_event("bot", text="Hi.")),
        make_cloudevent("2", make_rasa_event("restart")),
    )
    feeder = make_feeder("rasa", filter="cloudevent.type == 'said'")
    feeder(
        message,
        restart,
        message,
        message | {"source": "/other"},
        restart,
        message | {"id": "3", "type": "typing"},
    )
    assert (feeder.texts, len(feeder.get_events_of_type("summary"))) == (["Hi.", "Hi."], 1)
    call = make_cloudevent("1", make_openai_call(make_messages("no"), "Sorry?"))
    assert make_feeder("openai")(call, call).texts == ["no", "Sorry?"]


def test_json_in_confluent_wire_format_needs_no_registry(make_feeder):
    feeder = make_feeder("native")(make_schema_id_prefix(9) + JSON_TURN, b"\1" + GUID.bytes + JSON_TURN)
    assert feeder(JSON_TURN, headers={"__value_schema_id": b"\1" + GUID.bytes}).texts == ["hello"] * 3
    with pytest.raises(InvalidRecordError, match="for Avro, set EMOWATCH_SCHEMA_REGISTRY"):
        feeder(make_schema_id_prefix(1) + encode_avro(AVRO_TURN))


def test_avro_is_decoded_with_writer_schema_that_is_fetched_once(make_feeder, registry):
    registry.entries[f"/schemas/guids/{GUID}"] = registry.entries["/schemas/ids/1"]
    feeder = make_feeder("native", Settings(schema_registry=registry.url.replace("//", "//key:a%2Fb@")))
    feeder(*[make_schema_id_prefix(1) + encode_avro(AVRO_TURN)] * 2)(
        encode_avro(AVRO_TURN), headers={"__value_schema_id": b"\1" + GUID.bytes}
    )
    assert [
        (turn.conversation_id, turn.speaker, turn.text, turn.timestamp.timestamp()) for turn in feeder.turns
    ] == [("17", "user", "café", START_TIME)] * 3
    assert [authorization for _, authorization in registry.requests] == [
        f"Basic {b64encode(b'key:a/b').decode()}"
    ] * 2


def test_avro_schema_references_are_resolved(make_feeder, registry):
    outer_schema = {"type": "record", "name": "Outer", "fields": [{"name": "turn", "type": "Turn"}]}
    reference = {"name": "Turn", "subject": "turns/value", "version": 3}
    registry.entries["/schemas/ids/2"] = {"schema": json.dumps(outer_schema), "references": [reference]}
    registry.entries["/subjects/turns%2Fvalue/versions/3"] = {"schema": json.dumps(TURN_SCHEMA)}
    fields = {name: f"turn.{name}" for name in AVRO_TURN}
    assert make_feeder("mapped", Settings(schema_registry=registry.url), map=fields)(
        make_schema_id_prefix(2) + encode_avro(AVRO_TURN)
    ).texts == ["café"]


@pytest.mark.parametrize(
    ("record", "expected_error"),
    [
        (make_schema_id_prefix(5) + b"secret", "has no schemas/ids/5"),
        (make_schema_id_prefix(1) + b"secret", "does not match its schema"),
        (make_schema_id_prefix(2) + b"secret", "Protobuf is not supported"),
        (b"\0\0", "not in Confluent's wire format"),
    ],
)
def test_record_with_missing_or_mismatched_schema_is_invalid(make_feeder, registry, record, expected_error):
    registry.entries["/schemas/ids/2"] = {"schemaType": "PROTOBUF", "schema": "syntax"}
    with pytest.raises(InvalidRecordError, match=expected_error):
        make_feeder("native", Settings(schema_registry=registry.url))(record)


def test_registry_response_without_schema_is_retryable(make_feeder, registry):
    feeder = make_feeder("native", Settings(schema_registry=registry.url))
    record = make_schema_id_prefix(2) + encode_avro(AVRO_TURN)
    registry.entries["/schemas/ids/2"] = {"status": "starting"}
    with pytest.raises(RegistryUnavailableError, match="no schema for schemas/ids/2"):
        feeder(record)
    registry.entries["/schemas/ids/2"] = registry.entries["/schemas/ids/1"]
    assert feeder(record).texts == ["café"]


def test_registry_connection_error_is_retryable_and_message_omits_password(make_feeder):
    with socket.socket() as reserved_socket:  # It is bound but not listening, so connections are refused.
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved_socket.getsockname()[1]}"
        feeder = make_feeder("native", Settings(schema_registry=f"http://key:secret@{address}"))
        with pytest.raises(RegistryUnavailableError, match=f"at http://{address}: ") as error:
            feeder(make_schema_id_prefix(1) + encode_avro(AVRO_TURN))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("status", [401, 404, 503])
def test_registry_http_error_is_retryable_and_message_omits_password(make_feeder, registry, status):
    feeder = make_feeder("native", Settings(schema_registry=registry.url.replace("//", "//key:secret@")))
    registry.status = status
    with pytest.raises(RegistryUnavailableError, match=f"{registry.url} returned HTTP {status}"):
        feeder(make_schema_id_prefix(1) + encode_avro(AVRO_TURN))
    registry.status = None
    assert feeder(make_schema_id_prefix(1) + encode_avro(AVRO_TURN)).texts == ["café"]
