"""The `emowatch schema` command, which prints the published JSON Schemas."""

import json
from enum import StrEnum

import typer


class SchemaKind(StrEnum):
    """The record types that have a published JSON Schema."""

    TURN = "turn"
    EVENT = "event"


def print_schema(kind: SchemaKind) -> None:
    """Print the JSON Schema of a turn or of an event."""
    from emowatch.domain.json_schemas import build_json_schema

    typer.echo(json.dumps(build_json_schema(kind.value), indent=2))
