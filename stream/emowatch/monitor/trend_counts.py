"""Computes the daily counts that a batch adds to the trends."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from emowatch.domain.events import Event
from emowatch.monitor.personal_tags import is_personal_tag
from emowatch.stores.interfaces import OTHER_TAG_VALUE, SECONDS_PER_DAY, DailyCounts

LANGUAGE_TAG = "language"
"""The tag under which the identified language is counted, unless the conversation has a tag of this name."""
ROLE_TAG = "role"
"""The tag under which the latest reply's role is counted, unless the conversation has a tag of this name."""
UNSUPPORTED_LANGUAGE_MEASURE = "unsupported_language"

_MAX_TAG_CHARACTERS = 48


def compute_daily_counts(events: Iterable[Event], trend_tags: Sequence[str]) -> list[DailyCounts]:
    """Return counts of user turns and firing alerts in `events`, by day, language, role and `trend_tags`.

    Each event counts on the day of its turn, so a replay of old conversations backfills the trends.
    """
    amounts_by_key: defaultdict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)
    for event in events:
        if event.type == "emotion":
            measure = f"emotion:{event.emotion}" if event.emotion else UNSUPPORTED_LANGUAGE_MEASURE
        elif event.type == "alert" and event.status == "firing":
            measure = f"alerts:{event.rule}"
        else:
            continue
        role = event.last_reply_role if event.type == "emotion" else event.role
        for key in get_count_keys(event.timestamp, event.tags, trend_tags, event.language, role):
            amounts_by_key[key][measure] += 1
    return [DailyCounts(*key, amounts) for key, amounts in amounts_by_key.items()]


def get_count_keys(
    timestamp: datetime,
    tags: Mapping[str, str],
    trend_tags: Sequence[str],
    language: str | None = None,
    role: str | None = None,
) -> list[tuple[int, str, str]]:
    """Return each (day, tag, value) key of an event with `timestamp`, `tags`, `language` and `role`.

    The first key is that of the totals. If `trend_tags` is empty, every tag that is not personal is selected:
    counts survive retention and erasure, so they must not identify a customer.
    """
    day = int(timestamp.timestamp() // SECONDS_PER_DAY)
    keys = [(day, "", "")]
    if language and LANGUAGE_TAG not in tags:
        keys.append((day, LANGUAGE_TAG, language))
    if role and ROLE_TAG not in tags:
        keys.append((day, ROLE_TAG, role))
    for tag, value in tags.items():
        if tag in trend_tags if trend_tags else len(tag) <= _MAX_TAG_CHARACTERS and not is_personal_tag(tag):
            keys.append((day, tag, value if len(value) <= _MAX_TAG_CHARACTERS else OTHER_TAG_VALUE))
    return keys
