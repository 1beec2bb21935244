"""Parses the durations in settings and configuration files, such as `90s` or `7d`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", value.strip())
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise ValueError("should be a duration, such as 90s, 30m, 24h or 7d")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


Seconds = Annotated[float, BeforeValidator(_parse_duration), Field(ge=0, le=3650 * 86400)]
