"""Every released HTTP operation keeps its id, parameters, request fields and response fields.

Additions, descriptions and the names of components may change.
"""

import pytest

from tests.compatibility.released import read_json
from tests.support.running import ThreadedServer

RELEASED_DOCUMENT = read_json("openapi.json")
OPERATIONS = [(method, path) for path, methods in RELEASED_DOCUMENT["paths"].items() for method in methods]


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    server = ThreadedServer(data_dir=tmp_path_factory.mktemp("store"))
    yield server.get("/openapi.json").raise_for_status().json()
    server.stop()


def list_fields(schema, document, path):
    """Yield a line for each field of `schema`, for its type, and for each of its enumerated values.

    References are resolved in `document`, and each line starts with `path`.
    """
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    yield path
    if "type" in schema:
        yield f"{path}: {schema['type']}"
    for value in [schema["const"]] if "const" in schema else schema.get("enum", []):
        yield f"{path} = {value}"
    for alternative in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from list_fields(alternative, document, path)
    for name, field in schema.get("properties", {}).items():
        yield from list_fields(field, document, f"{path}.{name}")
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            yield from list_fields(schema[keyword], document, f"{path}[]")


def describe_operation(document, method, path):
    """Return the operation's id, parameters, status codes and fields as a set of lines."""
    operation = document["paths"][path][method]
    lines = {f"operationId {operation['operationId']}"}
    for parameter in operation.get("parameters", []):
        lines.update(list_fields(parameter["schema"], document, f"{parameter['in']} {parameter['name']}"))
    for name, body in ({"request": operation.get("requestBody", {})} | operation["responses"]).items():
        lines.add(name)
        for media_type, content in body.get("content", {}).items():
            lines.update(list_fields(content.get("schema", {}), document, f"{name} {media_type} $"))
    return lines


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_released_operation_exists(document, method, path):
    expected = describe_operation(RELEASED_DOCUMENT, method, path)
    assert sorted(expected - describe_operation(document, method, path)) == []
