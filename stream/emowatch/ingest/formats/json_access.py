"""Accessors for third-party JSON, in which any field may be missing or have an unexpected type."""

from typing import Any


def get_nested(value: object, *keys: str) -> Any:
    """Return the value at the path `keys` inside `value`, or None if the path does not exist."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def filter_objects(value: object) -> list[dict[str, Any]]:
    """Return the JSON objects in the list `value`, or an empty list if `value` is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def get_first_present(*values: object) -> Any:
    """Return the first of `values` that is neither None nor an empty string. Zero is a valid ID."""
    return next((value for value in values if value not in (None, "")), None)
