"""The alerts that a batch stores for the dashboard, in the same atomic write as the conversation."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from emowatch.domain.events import AlertEvent
from emowatch.domain.turns import Speaker
from emowatch.monitor.results import AppliedRecord
from emowatch.monitor.state import StoredRecord
from emowatch.stores.interfaces import ConversationUpdate


@dataclass(slots=True, kw_only=True)
class StoredAlert(StoredRecord):
    """An entry of a conversation's alert log."""

    event: AlertEvent
    arrival_time: Annotated[float, Field(alias="arrived")]
    """The Unix time at which the monitor created the alert, and so the earliest at which it was visible."""
    speaker: Speaker | None = None
    """The speaker of the turn that caused the alert. The two speakers' turn ids may overlap."""
    published: bool = False
    """Whether a worker publishes the alert to the alerts topic, from which the webhooks are delivered."""


def attach_alerts(
    updates: list[ConversationUpdate],
    applied_records: Iterable[AppliedRecord],
    now: float,
    retention_seconds: float,
    *,
    published: bool,
) -> list[ConversationUpdate]:
    """Return `updates` with the alerts of `applied_records` added, stored with `now` and `published`.

    A firing alert extends its conversation's time to live to at least `retention_seconds`.
    """
    alerts_by_conversation: defaultdict[str, list[StoredAlert]] = defaultdict(list)
    for record, events, _ in applied_records:
        for event in events:
            if event.type == "alert":
                speaker = record.speaker if record.kind == "turn" else None
                alert = StoredAlert(event=event, arrival_time=now, speaker=speaker, published=published)
                alerts_by_conversation[event.conversation_id].append(alert)

    def extend_update(update: ConversationUpdate, alerts: list[StoredAlert]) -> ConversationUpdate:
        has_firing_alert = any(alert.event.status == "firing" for alert in alerts)
        ttl_seconds = max(update.ttl_seconds, retention_seconds if has_firing_alert else 0)
        return update._replace(alerts=[alert.to_json() for alert in alerts], ttl_seconds=ttl_seconds)

    return [
        extend_update(update, alerts)
        if (alerts := alerts_by_conversation.get(update.conversation_id))
        else update
        for update in updates
    ]
