"""The sorted in-memory index from which the API lists conversations and alerts."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Literal, Self, get_args

from emowatch.domain.events import Severity
from emowatch.monitor.trend_counts import LANGUAGE_TAG
from emowatch.web import responses
from emowatch.web.annotations import ReviewStatus
from emowatch.web.conversation_view import SEVERITY_RANKS, ConversationView
from emowatch.web.reply_statistics import Exchange, extract_exchanges

INDEXED_TURN_COUNT = 200
"""An index entry is built from this many of a conversation's latest turns."""
MAX_ENDED_CONVERSATIONS = 20_000
"""The maximum number of indexed conversations that have ended and have no alert."""
UNHAPPY_MOOD_THRESHOLD = -0.3

_MAX_SEARCH_CHARACTERS = 100_000
_MAX_FILTER_VALUES = 100

TagPairs = Sequence[tuple[str, str]]
StateFilter = Literal["open", "ended", "all"]


@dataclass(slots=True)
class IndexEntry:
    """The data of one conversation that listing, filtering and search require."""

    summary: responses.ConversationSummary
    filter_tags: dict[str, str]
    """The conversation's tags, with the user's latest language under `LANGUAGE_TAG` unless that is a tag."""
    sort_key: tuple[int, float, str]
    alerts: list[responses.Alert]
    search_text: str
    exchanges: tuple[Exchange, ...]
    expiry_time: float
    last_alert_sequence: int
    """The sequence number of the store change that logged the latest alert."""
    last_turn_key: tuple[int, float]
    """The latest turn's position and timestamp. The position alone restarts after an erasure."""

    @classmethod
    def from_view(cls, view: ConversationView) -> Self:
        """Return the entry for the conversation in `view`."""
        summary, last_turn = view.build_summary(), view.entries[-1]
        severity_rank = max(
            (SEVERITY_RANKS[alert.severity] for alert in summary.alerts if alert.status == "new"), default=0
        )
        transcript_text = "\n".join(entry.text for entry in view.entries)[-_MAX_SEARCH_CHARACTERS:]
        user_entries = (entry for entry in reversed(view.get_current_entries()) if entry.speaker == "user")
        language = next((entry.language for entry in user_entries if entry.language), None)
        return cls(
            summary=summary,
            filter_tags={LANGUAGE_TAG: language} | summary.tags if language else summary.tags,
            sort_key=(-severity_rank, summary.mood, view.conversation_id),
            alerts=view.alerts,
            search_text="\n".join((view.conversation_id, *summary.tags.values(), transcript_text)).casefold(),
            exchanges=extract_exchanges(view),
            expiry_time=view.expiry_time,
            last_alert_sequence=view.alert_log[-1][0] if view.alert_log else 0,
            last_turn_key=(last_turn.position, last_turn.timestamp.timestamp()),
        )


_get_entry_sort_key = attrgetter("sort_key")


def _get_alert_sort_key(alert: responses.Alert) -> tuple[int, float, str]:
    """Sort new and acknowledged alerts by severity and then by time, and the others by time alone."""
    severity_rank = SEVERITY_RANKS[alert.severity] if alert.status in ("new", "acknowledged") else 0
    return -severity_rank, -alert.raised.timestamp(), alert.id


def _has_tags(tags: Mapping[str, str], required_tags: TagPairs) -> bool:
    return all(tags.get(name) == value for name, value in required_tags)


class ConversationIndex:
    """Index entries by conversation id and alerts by alert id, with their sort orders and counts.

    It is not thread-safe. Entries are replaced and never mutated, so other threads may read returned entries.
    """

    def __init__(self) -> None:
        self.entries: dict[str, IndexEntry] = {}
        self.alerts: dict[str, responses.Alert] = {}
        self._entries_by_open: dict[bool, list[IndexEntry]] = {True: [], False: []}
        self._alerts_by_status: dict[ReviewStatus, list[responses.Alert]] = {
            status: [] for status in get_args(ReviewStatus)
        }
        self._evictable_ids: dict[str, None] = {}
        self._unhappy_count = 0
        self._new_alert_counts: Counter[Severity] = Counter()
        self._rule_counts: Counter[str] = Counter()
        self._tag_value_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def set_entry(self, conversation_id: str, entry: IndexEntry | None) -> None:
        """Replace the entry of `conversation_id` with `entry`, or remove it if `entry` is None."""
        if old_entry := self.entries.pop(conversation_id, None):
            entries = self._entries_by_open[old_entry.summary.open]
            del entries[bisect_left(entries, old_entry.sort_key, key=_get_entry_sort_key)]
            for alert in old_entry.alerts:
                alerts = self._alerts_by_status[alert.status]
                del alerts[bisect_left(alerts, _get_alert_sort_key(alert), key=_get_alert_sort_key)]
                del self.alerts[alert.id]
            self._evictable_ids.pop(conversation_id, None)
            self._update_counts(old_entry, -1)
        if entry:
            self.entries[conversation_id] = entry
            insort(self._entries_by_open[entry.summary.open], entry, key=_get_entry_sort_key)
            for alert in entry.alerts:
                insort(self._alerts_by_status[alert.status], alert, key=_get_alert_sort_key)
                self.alerts[alert.id] = alert
            self._update_counts(entry, 1)
            if not (entry.summary.open or entry.alerts):
                self._evictable_ids[conversation_id] = None
                if len(self._evictable_ids) > MAX_ENDED_CONVERSATIONS:
                    self.set_entry(next(iter(self._evictable_ids)), None)

    def find_conversations(
        self,
        state: StateFilter,
        tags: TagPairs,
        emotion: str | None = None,
        alert_rule: str | None = None,
        query: str = "",
    ) -> Sequence[IndexEntry]:
        """Return the entries that match `state`, `tags`, `emotion`, `alert_rule` and every word of `query`.

        An `alert_rule` of `*` matches any pending alert. A conversation whose id equals `query` comes first.
        The rest are ordered open before ended, then by the severity of new alerts, then by ascending mood.
        """
        if state == "all":
            entries = self._entries_by_open[True] + self._entries_by_open[False]
        else:
            entries = self._entries_by_open[state == "open"]
        for name, value in tags:
            entries = [entry for entry in entries if entry.filter_tags.get(name) == value]
        if emotion:
            entries = [entry for entry in entries if entry.summary.emotion == emotion]
        if alert_rule:
            entries = [
                entry
                for entry in entries
                if entry.summary.alerts
                and any(alert_rule in ("*", alert.rule) for alert in entry.summary.alerts)
            ]
        for word in query.casefold().split():
            entries = [entry for entry in entries if word in entry.search_text]
        if (exact_match := self.entries.get(query.strip())) and any(
            entry is exact_match for entry in entries
        ):
            entries = [exact_match, *(entry for entry in entries if entry is not exact_match)]
        return entries

    def find_alerts(
        self, statuses: Iterable[ReviewStatus], tags: TagPairs, rule: str | None, severity: Severity | None
    ) -> Sequence[responses.Alert]:
        """Return the alerts that match `tags`, `rule` and `severity`, grouped in the order of `statuses`."""
        alerts = list(
            chain.from_iterable(self._alerts_by_status[status] for status in dict.fromkeys(statuses))
        )
        if rule:
            alerts = [alert for alert in alerts if alert.rule == rule]
        if severity:
            alerts = [alert for alert in alerts if alert.severity == severity]
        return [alert for alert in alerts if _has_tags(alert.tags, tags)] if tags else alerts

    def count_alerts_by_status(self) -> dict[ReviewStatus, int]:
        """Return the number of alerts in each review status."""
        return {status: len(alerts) for status, alerts in self._alerts_by_status.items()}

    def get_totals(self) -> responses.ConversationTotals:
        """Return the counts of open conversations, unhappy conversations and new alerts."""
        new_alerts = {severity: self._new_alert_counts[severity] for severity in SEVERITY_RANKS}
        return responses.ConversationTotals(len(self._entries_by_open[True]), self._unhappy_count, new_alerts)

    def get_filters(self) -> responses.Filters:
        """Return the tag values and rules in use.

        High-cardinality tags, such as an order number, are omitted. Search still matches their values.
        """
        tags = {
            name: sorted(value_counts)
            for name, value_counts in self._tag_value_counts.items()
            if len(value_counts) <= _MAX_FILTER_VALUES
        }
        return responses.Filters(dict(sorted(tags.items())), sorted(+self._rule_counts))

    def _update_counts(self, entry: IndexEntry, delta: int) -> None:
        if entry.summary.open and entry.summary.mood <= UNHAPPY_MOOD_THRESHOLD:
            self._unhappy_count += delta
        for alert in entry.alerts:
            self._rule_counts[alert.rule] += delta
            self._new_alert_counts[alert.severity] += delta * (alert.status == "new")
        for name, value in entry.summary.tags.items():
            value_counts = self._tag_value_counts[name]
            value_counts[value] += delta
            if not value_counts[value]:
                del value_counts[value]
            if not value_counts:
                del self._tag_value_counts[name]
