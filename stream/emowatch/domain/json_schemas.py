"""Generates the JSON Schemas of turns and events from their models."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from emowatch.domain.events import Event
from emowatch.domain.turns import Turn


def build_json_schema(kind: Literal["turn", "event"]) -> dict[str, Any]:
    """Return the JSON Schema of a turn or of an event, as selected by `kind`."""
    if kind == "turn":
        schema = Turn.model_json_schema()
    else:
        adapter: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])
        schema = {"title": "Event", **adapter.json_schema(mode="serialization")}
        del schema["discriminator"]  # This is an OpenAPI keyword, which strict validators reject.
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
