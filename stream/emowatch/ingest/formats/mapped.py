"""Parses arbitrary JSON with a user-defined expression for each field of a turn."""

from collections.abc import Mapping
from typing import Any

from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.expressions import Expression
from emowatch.ingest.formats.parsed_items import ItemCollector


class MappedFormat:
    """A format defined by expressions. A field without an expression is read from the key of its name."""

    REQUIRED_FIELDS = "the mapped fields"

    def __init__(
        self, field_expressions: Mapping[str, Expression], messages_expression: Expression | None
    ) -> None:
        """`messages_expression`, if given, selects a list of messages within each record."""
        self._field_expressions = field_expressions
        self._messages_expression = messages_expression
        self.FIELD_NAMES = {
            name: f"{name} ({expression.text})" for name, expression in field_expressions.items()
        }

    def matches_record(self, record: dict[str, Any]) -> bool:
        """Return True, because any `record` can be mapped."""
        return True

    def parse_record(self, record: dict[str, Any], collector: ItemCollector) -> None:
        """Add a turn or a conversation end to `collector` for each message in `record`.

        Raises:
            InvalidRecordError: An expression fails, or a field is missing or invalid.
        """
        for message in self._extract_messages(record):
            fields = message | {
                name: expression.evaluate(message) for name, expression in self._field_expressions.items()
            }
            # Third-party `tags`, `state` and `end` fields usually have another meaning.
            for name, expected_type in (("tags", dict), ("state", dict), ("end", bool)):
                if name not in self._field_expressions and not isinstance(fields.get(name), expected_type):
                    fields[name] = None
            if fields.get("text") is None and fields["end"] is True:
                collector.add_end(fields.get("conversation_id"))
            else:
                collector.add_turn(fields)

    def _extract_messages(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        if self._messages_expression is None:
            return [record]
        messages = self._messages_expression.evaluate(record)
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise InvalidRecordError(
                f"each ({self._messages_expression.text}) should return a list of objects"
            )
        return [message | {"record": record} for message in messages]
