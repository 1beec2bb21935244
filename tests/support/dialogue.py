"""Factories for turns, and filters for events."""

from emowatch import Turn
from emowatch.ingest.validation import accept_turn
from tests.support.fakes import FakeClock

NOW = FakeClock().now


def make_user_turn(text, conversation="c", **fields):
    """Return a user turn with `text` and any other `fields`, whose conversation id is `conversation`."""
    return {"conversation_id": conversation, "speaker": "user", "text": text, **fields}


def make_system_turn(text, conversation="c", **fields):
    """Return a system turn with `text` and any other `fields`, whose conversation id is `conversation`."""
    return make_user_turn(text, conversation, **fields) | {"speaker": "system"}


def accept_turns(*turns):
    """Return `turns` as internal records that were received at `NOW`."""
    return [accept_turn(Turn(**turn), received_time=NOW) for turn in turns]


def filter_events(event_type, events):
    """Return those of `events` whose type is `event_type`."""
    return [event for event in events if event.type == event_type]


def summarize_alerts(events):
    """Return the rule name, status and turn ids of each alert in `events`."""
    return [(alert.rule, alert.status, alert.turn_ids) for alert in filter_events("alert", events)]


def save_and_publish(monitor, records, publish):
    """Process `records` as a worker does, pass the outbox's events to `publish`, and return the result."""
    result = monitor.save_batch(records, use_outbox=True)
    if result.outbox_versions:
        publish(result.outbox_events)
    monitor.mark_published(result)
    return result
