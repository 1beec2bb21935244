"""The items that formats extract from records. They are validated, but not yet redacted."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import JsonValue, ValidationError
from pydantic_core import ErrorDetails

from emowatch import limits
from emowatch.config.validation_messages import format_validation_message
from emowatch.domain.turns import Role, Speaker, Turn, replace_lone_surrogates
from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats.json_access import get_first_present

Message = tuple[Speaker, str]


class ParsedTurn(NamedTuple):
    """A single turn, with the flags that its format assigned."""

    turn: Turn
    flags: tuple[str, ...] = ()
    label: object = None
    """The ground-truth emotion, which only backtests use."""


class ParsedLlmCall(NamedTuple):
    """One LLM call: its candidate turns, and the history that precedes them."""

    id: str | None
    earlier_messages: Sequence[Message]
    turns: list[Turn]
    has_reply: bool


class ParsedSlotChange(NamedTuple):
    """An update of a conversation's slots. `reset` clears the existing slots."""

    id: str | None
    conversation_id: str
    slots: dict[str, JsonValue]
    reset: bool


class ParsedEnd(NamedTuple):
    """The end of a conversation, signalled without a turn."""

    id: str | None
    conversation_id: str
    timestamp: datetime | None


ParsedItem = ParsedTurn | ParsedLlmCall | ParsedSlotChange | ParsedEnd


def get_conversation_id(item: ParsedItem) -> str:
    """Return the ID of the conversation that `item` belongs to."""
    if isinstance(item, ParsedSlotChange | ParsedEnd):
        return item.conversation_id
    return (item.turn if isinstance(item, ParsedTurn) else item.turns[0]).conversation_id


@dataclass(slots=True)
class ItemCollector:
    """Validates and collects a record's items, and adds the fields from its source and envelope.

    Each `add_` method raises `InvalidRecordError` if the item is invalid.
    """

    field_names: Mapping[str, str]
    id_prefix: str = ""
    speakers: Mapping[str, Speaker | Role] = field(default_factory=dict)
    human_intents: Collection[str] = ()
    source_tag: str | None = None
    tags: Mapping[str, object] = field(default_factory=dict)
    conversation_id: object = None
    """If not None, this overrides the record's conversation ID."""
    items: list[ParsedItem] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """The error messages of the record parts that were skipped."""
    _envelope_id: str | None = None
    _envelope_timestamp: object = None
    _envelope_start_index: int = 0

    def set_envelope(self, cloudevent: Mapping[str, Any]) -> None:
        """Take the default ID and timestamp of subsequent items from `cloudevent`, which may be empty."""
        self._envelope_id = f"{cloudevent.get('source')}/{cloudevent['id']}" if "id" in cloudevent else None
        self._envelope_timestamp, self._envelope_start_index = cloudevent.get("time"), len(self.items)

    def add_turn(self, fields: dict[str, Any], flags: tuple[str, ...] = ()) -> None:
        """Add a turn with the given `fields` and `flags`."""
        turn = self._validate_turn(fields)
        if self._envelope_id and not turn.turn_id:
            turn = turn.model_copy(update={"turn_id": self._make_item_id()})
        self.items.append(ParsedTurn(turn, flags, fields.get("label")))

    def add_llm_call(
        self,
        shared_fields: dict[str, Any],
        call_id: object,
        messages: Sequence[Message],
        reply: str | None,
        reply_time: object,
    ) -> None:
        """Add the LLM call `call_id`, whose request holds `messages`.

        `shared_fields` are common to all its turns. `reply` is None if replies are not logged, and empty if
        the model returned no text. `reply_time` is the timestamp of the reply.
        """
        shared_fields = shared_fields | {"role": "bot"}  # `Turn` ignores the role of a user turn.
        start_index = 0
        if reply is not None:  # Each earlier message was, or will be, added by a separate call.
            start_index = max(
                (index for index, (speaker, _) in enumerate(messages, 1) if speaker == "system"), default=0
            )
        candidates = [
            shared_fields | {"speaker": speaker, "text": text} for speaker, text in messages[start_index:]
        ]
        if reply:
            timestamp = get_first_present(reply_time, shared_fields.get("timestamp"))
            candidates.append(shared_fields | {"speaker": "system", "text": reply, "timestamp": timestamp})
        if not candidates:
            return
        turn_id_prefix = (
            self._validate_turn(candidates[0] | {"turn_id": call_id}).turn_id or self._make_item_id()
        )
        turns = [
            self._validate_turn(fields | {"turn_id": turn_id_prefix and f"{turn_id_prefix}/{index}"})
            for index, fields in enumerate(candidates, start_index)
        ]
        earlier_messages = [
            (speaker, replace_lone_surrogates(text[: limits.MAX_TEXT_CHARACTERS]))
            for speaker, text in messages[:start_index][-limits.MAX_HISTORY_MESSAGES :]
        ]
        self.items.append(ParsedLlmCall(turn_id_prefix, earlier_messages, turns, has_reply=bool(reply)))

    def add_slot_change(self, conversation_id: object, slots: dict[str, Any], *, reset: bool = False) -> None:
        """Add an update of `slots` for `conversation_id`. `reset` clears the existing slots."""
        placeholder_turn = self._validate_turn(
            {"conversation_id": conversation_id, "speaker": "system", "text": "", "state": slots}
        )
        self.items.append(
            ParsedSlotChange(
                self._make_item_id(), placeholder_turn.conversation_id, placeholder_turn.state or {}, reset
            )
        )

    def add_end(self, conversation_id: object, timestamp: object = None) -> None:
        """Add the end of `conversation_id`, at `timestamp` if the record has one."""
        placeholder_turn = self._validate_turn(
            {"conversation_id": conversation_id, "speaker": "system", "text": "", "timestamp": timestamp}
        )
        self.items.append(
            ParsedEnd(
                self._make_item_id(),
                placeholder_turn.conversation_id,
                placeholder_turn.timestamp if timestamp else None,
            )
        )

    @contextmanager
    def isolate_errors(self, part_name: str) -> Iterator[None]:
        """Catch an `InvalidRecordError` in the block, and append it to `errors` under `part_name`.

        Use it where a product batches unrelated items, so that an invalid one does not discard the rest.
        """
        try:
            yield
        except InvalidRecordError as error:
            self.errors.append(f"{part_name}: {error}")

    def _make_item_id(self) -> str | None:
        return self._envelope_id and f"{self._envelope_id}/{len(self.items) - self._envelope_start_index}"

    def _validate_turn(self, fields: dict[str, Any]) -> Turn:
        if self.conversation_id is not None:
            fields = fields | {"conversation_id": self.conversation_id}
        if self._envelope_timestamp and not fields.get("timestamp"):
            fields = fields | {"timestamp": self._envelope_timestamp}
        if self.speakers and (speaker := self.speakers.get(str(fields.get("speaker")).strip().casefold())):
            fields = fields | {"speaker": speaker}
        if (self.source_tag or self.tags) and isinstance(record_tags := fields.get("tags") or {}, dict):
            fields = fields | {"tags": {"source": self.source_tag, **record_tags, **self.tags}}
        try:
            turn = Turn.model_validate(fields)
        except ValidationError as error:
            raise InvalidRecordError(
                "; ".join(dict.fromkeys(map(self._format_error, error.errors())))
            ) from None
        if self.id_prefix:
            return turn.model_copy(update={"conversation_id": self.id_prefix + turn.conversation_id})
        return turn

    def _format_error(self, error: ErrorDetails) -> str:
        # Only the top-level name is a `Turn` field. Nested names may contain customer text.
        field_name = str(error["loc"][0])
        display_name = self.field_names.get(field_name, field_name)
        subject = display_name if len(error["loc"]) == 1 else f"a name or value in {display_name}"
        match error["type"]:
            case error_type if error_type == "missing" or error["input"] is None:
                return f"{display_name} is missing"
            case "string_too_long" | "too_long":
                return f"{subject} is over the limit of {error['ctx']['max_length']:,} characters"
            case "string_too_short" | "too_short":
                return f"{subject} is empty"
            case "dict_type":
                return f"{subject} should be a JSON object"
            case _ if field_name == "timestamp":
                return f"{display_name} should be ISO 8601, such as 2027-01-02T08:00:00Z, or Unix time"
            case _ if field_name == "speaker":
                return (
                    f"{display_name} should be 'user' or 'system', or a common synonym:"
                    " map other names with --speaker NAME=user, or a source's `speakers`"
                )
            case _:
                return f"{subject} {format_validation_message(error)}"
