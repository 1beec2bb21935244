"""Converts a stored conversation into API responses. It does no I/O."""

from collections.abc import Mapping
from datetime import UTC, datetime

from emowatch.domain.events import Severity
from emowatch.monitor.alert_log import StoredAlert
from emowatch.monitor.state import ConversationState, TranscriptEntry
from emowatch.rules.definitions import MONITOR_FLAGS
from emowatch.stores.interfaces import ConversationSnapshot
from emowatch.web import responses
from emowatch.web.annotations import Correction, Review, compute_turn_key

ABUSIVE_LABEL = "abusive"
SEVERITY_RANKS: Mapping[Severity, int] = {"info": 1, "warning": 2, "critical": 3}

_MAX_EXCERPT_CHARACTERS = 240
_SPARKLINE_TURN_COUNT = 20


def to_utc_datetime(unix_seconds: float) -> datetime:
    """Return `unix_seconds` as a datetime in UTC."""
    return datetime.fromtimestamp(unix_seconds, UTC)


def get_label(entry: TranscriptEntry, correction: Correction | None) -> str | None:
    """Return the label of `correction` if there is one, and otherwise the predicted emotion of `entry`."""
    return correction.label if correction and correction.label else entry.emotion


def get_model_flags(entry: TranscriptEntry, correction: Correction | None = None) -> list[str]:
    """Return the flags of `correction` if it sets them, and otherwise the model flags of `entry`."""
    if correction and correction.flags is not None:
        return correction.flags
    return [flag for flag in entry.flags if flag not in (*MONITOR_FLAGS, "button")]


def build_excerpt(entry: TranscriptEntry, correction: Correction | None) -> responses.TurnExcerpt:
    """Return the truncated text of `entry`, with `correction` applied to its label and flags."""
    text = entry.text
    if len(text) > _MAX_EXCERPT_CHARACTERS:
        text = text[:_MAX_EXCERPT_CHARACTERS] + "…"
    is_abusive = get_label(entry, correction) == ABUSIVE_LABEL
    flags = get_model_flags(entry, correction)
    return responses.TurnExcerpt(entry.speaker, entry.role, text, is_abusive, flags)


def is_visible(snapshot: ConversationSnapshot, now: float) -> bool:
    """Return False if `snapshot` is erased, has no turn yet, or has expired by the Unix time `now`."""
    return bool(snapshot.state and snapshot.entries) and snapshot.expiry_time > now


class ConversationView:
    """A deserialized conversation, with its reviews and corrections applied."""

    def __init__(self, conversation_id: str, snapshot: ConversationSnapshot) -> None:
        """Parse `snapshot`, which must satisfy `is_visible`. Raises `StoreError` for an unreadable record."""
        self.conversation_id = conversation_id
        self.expiry_time = snapshot.expiry_time
        self.state = ConversationState.from_json(snapshot.state)
        self.entries = [TranscriptEntry.from_json(body) for body in snapshot.entries]
        self.alert_log = [(sequence, StoredAlert.from_json(body)) for sequence, body in snapshot.alerts]
        self._corrections = {key: Correction.from_json(body) for key, body in snapshot.corrections.items()}
        self.alerts = self._build_alerts([Review.from_json(body) for body in snapshot.reviews])

    @property
    def tags(self) -> dict[str, str]:
        """The conversation's current tags, or its final tags if it has ended."""
        return self.state.tags if self.state.turn_count else self.state.final_tags

    def get_label(self, entry: TranscriptEntry) -> str | None:
        """Return the corrected label of `entry` if it has one, and otherwise the predicted emotion."""
        return get_label(entry, self._get_correction(entry))

    def get_current_entries(self) -> list[TranscriptEntry]:
        """Return the entries since the conversation last started. Its id may have been reused."""
        start_indices = [index for index, entry in enumerate(self.entries) if entry.first]
        return self.entries[start_indices[-1] if start_indices else 0 :]

    def build_summary(self) -> responses.ConversationSummary:
        """Return the conversation's item in the conversation list."""
        entries = self.get_current_entries()
        scored_entries = [entry for entry in entries if entry.emotion]
        last_user_entry = next((entry for entry in reversed(entries) if entry.speaker == "user"), entries[-1])
        pending_alerts = sorted(
            (alert for alert in reversed(self.alerts) if alert.status in ("new", "acknowledged")),
            key=lambda alert: (alert.status != "new", -SEVERITY_RANKS[alert.severity]),
        )
        top_alert_by_rule = {alert.rule: alert for alert in reversed(pending_alerts)}
        evidence = pending_alerts[0].quote if pending_alerts and pending_alerts[0].status == "new" else None
        flags = (flag for entry in entries for flag in get_model_flags(entry, self._get_correction(entry)))
        return responses.ConversationSummary(
            conversation_id=self.conversation_id,
            open=self.state.turn_count > 0,
            updated=to_utc_datetime(self.state.arrival_time),
            tags=self.tags,
            mood=entries[-1].mood,
            moods=[entry.mood for entry in scored_entries[-_SPARKLINE_TURN_COUNT:]],
            emotion=self.get_label(last_user_entry),
            flags=list(dict.fromkeys(flags)),
            alerts=[
                responses.PendingAlert(alert.id, alert.rule, alert.severity, alert.status)
                for alert in pending_alerts
                if top_alert_by_rule[alert.rule] is alert
            ],
            quote=evidence or self._build_excerpt(last_user_entry),
        )

    def build_conversation(self, chat_url: str | None) -> responses.Conversation:
        """Return the conversation with its transcript. `chat_url` links to it in the chat system."""
        alert_ids_by_turn: dict[tuple[str | None, str], list[str]] = {}
        for alert in self.alerts:
            for turn_id in alert.turn_ids:
                alert_ids_by_turn.setdefault((alert.speaker, turn_id), []).append(alert.id)
        slot_states = (
            entry.state for entry in reversed(self.get_current_entries()) if entry.state is not None
        )
        return responses.Conversation(
            conversation_id=self.conversation_id,
            open=self.state.turn_count > 0,
            updated=to_utc_datetime(self.state.arrival_time),
            expires=to_utc_datetime(self.expiry_time),
            tags=self.tags,
            mood=self.entries[-1].mood,
            trend=self.state.mood.trend,
            state=self.state.slots if self.state.turn_count else next(slot_states, {}),
            chat_url=chat_url,
            alerts=self.alerts,
            earlier=self.entries[0].position - 1,
            turns=[
                self.build_turn(entry, alert_ids_by_turn.get((entry.speaker, entry.turn_id), []))
                for entry in sorted(self.entries, key=lambda entry: entry.timestamp)
            ],
        )

    def build_turn(self, entry: TranscriptEntry, alert_ids: list[str]) -> responses.TranscriptTurn:
        """Return the response for `entry`. `alert_ids` identifies the alerts that cite it as evidence."""
        corrected_label = None
        if correction := self._get_correction(entry):
            corrected_label = responses.CorrectedLabel(
                compute_turn_key(entry), correction.label, correction.flags, correction.name, correction.time
            )
        return responses.TranscriptTurn(
            position=entry.position,
            turn_id=entry.turn_id,
            speaker=entry.speaker,
            role=entry.role,
            text=entry.text,
            timestamp=entry.timestamp,
            first=entry.first,
            emotion=entry.emotion,
            confidence=entry.confidence,
            elicitor=entry.elicitor,
            risk=entry.risk,
            language=entry.language,
            mood=entry.mood,
            flags=entry.flags,
            state=entry.state,
            abusive=self.get_label(entry) == ABUSIVE_LABEL,
            evidence_for=alert_ids,
            correction=corrected_label,
        )

    def _get_correction(self, entry: TranscriptEntry) -> Correction | None:
        return self._corrections.get(compute_turn_key(entry)) if self._corrections else None

    def _build_excerpt(self, entry: TranscriptEntry) -> responses.TurnExcerpt:
        return build_excerpt(entry, self._get_correction(entry))

    def _build_alerts(self, reviews: list[Review]) -> list[responses.Alert]:
        """Return one alert per episode in the alert log, oldest first, with `reviews` applied."""
        if not self.alert_log:
            return []
        entries_by_turn = {(entry.speaker, entry.turn_id): entry for entry in self.entries}
        alerts: dict[str, responses.Alert] = {}
        for _, stored_alert in self.alert_log:
            event = stored_alert.event
            if event.status == "firing":
                trigger_entry = entries_by_turn.get((stored_alert.speaker or "user", event.turn_ids[-1]))
                alerts[event.id] = responses.Alert(
                    id=event.id,
                    conversation_id=self.conversation_id,
                    rule=event.rule,
                    description=event.description,
                    severity=event.severity,
                    timestamp=event.timestamp,
                    raised=to_utc_datetime(stored_alert.arrival_time),
                    tags=event.tags,
                    language=event.language,
                    speaker=stored_alert.speaker,
                    role=event.role,
                    turn_ids=event.turn_ids,
                    quote=self._build_excerpt(trigger_entry) if trigger_entry else None,
                    resolved=None,
                    status="new",
                    reviews=[],
                )
            elif alert := alerts.get(event.episode):
                alert.resolved, alert.turn_ids = event.reason, event.turn_ids
        for rule_state in self.state.rule_states.values():
            if rule_state.episode and (alert := alerts.get(rule_state.episode.id)):
                alert.turn_ids = rule_state.episode.turn_ids  # This includes the matches since it fired.
        for review in reviews:
            if alert := alerts.get(review.alert_id):
                alert.status = review.status
                alert.reviews.append(
                    responses.AlertReview(review.status, review.name, review.note, review.time)
                )
        return list(alerts.values())
