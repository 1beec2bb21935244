"""The public input model, `Turn`, and its validation."""

import json
import math
from collections.abc import Mapping
from datetime import MAXYEAR, UTC, datetime
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from emowatch import limits

Speaker = Literal["user", "system"]
Role = Literal["bot", "agent"]

_ROLE_ALIASES: dict[str, Role] = {
    **dict.fromkeys(("bot", "chatbot", "ai", "assistant"), "bot"),
    **dict.fromkeys(("agent", "operator", "support", "advisor", "representative", "rep", "staff"), "agent"),
}
_SPEAKER_ALIASES: dict[str, Speaker] = {
    **dict.fromkeys(("user", "customer", "client", "visitor", "caller", "guest", "contact"), "user"),
    **dict.fromkeys(("end user", "end-user", "end_user", "enduser"), "user"),
    **dict.fromkeys(("system", *_ROLE_ALIASES), "system"),
}
# Unix seconds stay below this until the year 5138, so a larger value uses a smaller unit.
_MAX_UNIX_SECONDS = 1e11
# Producers write an unset time as zero: 1970, or the year 1 in Go and .NET.
_MIN_VALID_YEAR = 1971


def replace_lone_surrogates(text: str) -> str:
    """Return `text` with U+FFFD for each lone surrogate, such as truncating a UTF-16 string leaves."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _coerce_text(value: object) -> object:
    """Convert a number to its decimal string, and replace the lone surrogates in a string."""
    if isinstance(value, str):
        return replace_lone_surrogates(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        # pandas exports an id column with missing values as floats, so 17.0 must become "17".
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return value


def _normalize_name(name: object) -> str:
    return name.strip().lower() if isinstance(name, str) else ""


def _coerce_tag_value(value: object) -> object:
    return json.dumps(value) if isinstance(value, bool) else _coerce_text(value)


def _normalize_slot_value(value: object, depth: int) -> object:
    if isinstance(value, dict | list | tuple) and depth >= limits.MAX_NESTING_DEPTH:
        raise ValueError(f"is nested more than {limits.MAX_NESTING_DEPTH} levels deep")
    if isinstance(value, dict):
        return {_coerce_text(name): _normalize_slot_value(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_normalize_slot_value(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return _coerce_text(value) if isinstance(value, str) else value


Id = Annotated[str, Field(min_length=1, max_length=limits.MAX_ID_CHARACTERS), BeforeValidator(_coerce_text)]
TagValue = Annotated[str, Field(max_length=limits.MAX_TAG_CHARACTERS), BeforeValidator(_coerce_tag_value)]


class Turn(BaseModel):
    """One message in a conversation. Unknown fields are ignored, and an optional one may be null."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    conversation_id: Id
    speaker: Speaker
    """`system` is a bot or a human agent. Only users' emotions are scored."""
    text: Annotated[str, Field(max_length=limits.MAX_TEXT_CHARACTERS), BeforeValidator(_coerce_text)]
    turn_id: Id | None = None
    """A repeated turn with the same speaker and id is counted once."""
    timestamp: datetime | None = None
    """An ISO 8601 or Unix time. A value without a time zone is in UTC."""
    tags: dict[Id, TagValue] = Field(default_factory=dict)
    """Tags persist for the conversation, and appear on all its later events."""
    state: dict[Id, JsonValue] | None = None
    """All the bot's own slots. They apply until a later turn sets `state`."""
    end: bool = False
    """Whether this is the conversation's last turn."""
    role: Role | None = None
    """Whether a bot or a human agent wrote a system turn. The default is derived from the speaker's name."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_role(cls, fields: object) -> object:
        if not isinstance(fields, Mapping):
            return fields
        speaker_name, role = _normalize_name(fields.get("speaker")), None
        if _SPEAKER_ALIASES.get(speaker_name) == "system":
            # Producers also use `role` with other meanings, so an unknown value is ignored, not rejected.
            role = _ROLE_ALIASES.get(_normalize_name(fields.get("role"))) or _ROLE_ALIASES.get(speaker_name)
        return fields if role == fields.get("role") else {**fields, "role": role}

    @field_validator("speaker", mode="before")
    @classmethod
    def _resolve_speaker_alias(cls, name: object) -> object:
        return _SPEAKER_ALIASES.get(_normalize_name(name), name)

    @field_validator("turn_id", mode="before")
    @classmethod
    def _normalize_empty_id(cls, turn_id: object) -> object:
        return None if turn_id == "" else turn_id

    @field_validator("end", mode="before")
    @classmethod
    def _normalize_empty_end(cls, end: object) -> object:
        return False if end in (None, "") else end

    @field_validator("timestamp", mode="before")
    @classmethod
    def _parse_unix_time(cls, timestamp: object) -> object:
        if isinstance(timestamp, str) and timestamp.replace(".", "", 1).isdecimal():
            timestamp = float(timestamp)
        if isinstance(timestamp, int | float) and not isinstance(timestamp, bool):
            for units_per_second in (1, 10**3, 10**6, 10**9):
                if 0 < timestamp < _MAX_UNIX_SECONDS * units_per_second:
                    return datetime.fromtimestamp(timestamp / units_per_second, UTC)
            return None
        return timestamp or None

    @field_validator("timestamp")
    @classmethod
    def _convert_to_utc(cls, timestamp: datetime | None) -> datetime | None:
        if timestamp is None or not _MIN_VALID_YEAR <= timestamp.year < MAXYEAR:
            return None
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)

    @field_validator("tags", mode="before")
    @classmethod
    def _validate_tags(cls, tags: object) -> object:
        if not isinstance(tags, dict):
            return {} if tags in (None, []) else tags
        if len(tags) > limits.MAX_TAGS:
            raise ValueError(f"has {len(tags):,} tags, and the limit is {limits.MAX_TAGS}")
        return {name: value for name, value in tags.items() if value is not None}

    @field_validator("state", mode="before")
    @classmethod
    def _validate_state(cls, state: object) -> object:
        if not isinstance(state, dict):
            return state
        if len(state) > limits.MAX_SLOTS:
            raise ValueError(f"has {len(state):,} slots, and the limit is {limits.MAX_SLOTS}")
        state = _normalize_slot_value(state, depth=0)
        character_count = len(json.dumps(state, ensure_ascii=False, default=str))
        if character_count > limits.MAX_STATE_CHARACTERS:
            raise ValueError(
                f"has {character_count:,} characters, and the limit is {limits.MAX_STATE_CHARACTERS:,}"
            )
        return state
