"""The `chatwoot` input format."""

import pytest

from tests.support.writers import make_chatwoot_message, make_chatwoot_status


@pytest.mark.parametrize(
    "invalid_fields", [{}, {"conversation": None, "created_at": "never", "content": "x" * 60_000}]
)
def test_private_note_produces_no_record_and_no_error(make_feeder, invalid_fields):
    assert (
        make_feeder("chatwoot").decode_record(
            make_chatwoot_message(1, "outgoing", "What an idiot.", private=True) | invalid_fields
        )
        == []
    )


def test_message_type_is_parsed_by_name_or_number_and_only_new_messages_are_turns(make_feeder):
    message_types = ["incoming", 0, "outgoing", 1, "activity", 2, "template", 3]
    feeder = make_feeder("chatwoot")(
        *(
            make_chatwoot_message(index, message_type, str(message_type))
            for index, message_type in enumerate(message_types)
        )
    )
    feeder(
        make_chatwoot_message(20, "incoming", "edited", event="message_updated"),
        make_chatwoot_message(21, "incoming", None, attachments=[{}]),
    )
    assert feeder.speaker_text_pairs == [
        ("user", "incoming"),
        ("user", "0"),
        ("system", "outgoing"),
        ("system", "1"),
    ]
    assert feeder.skipped_count == 6


def test_conversation_ids_are_scoped_by_inbox_and_resolved_conversation_can_reopen(make_feeder):
    feeder = make_feeder("chatwoot")(
        make_chatwoot_message(1, "incoming", "idiot"), make_chatwoot_message(2, "incoming", "hello", inbox=5)
    )
    feeder(
        make_chatwoot_status("snoozed"),
        make_chatwoot_status("resolved"),
        make_chatwoot_message(3, "incoming", "hi"),
        make_chatwoot_status("resolved"),
    )
    assert [
        (summary.conversation_id, summary.emotions) for summary in feeder.get_events_of_type("summary")
    ] == [
        ("2-7", {"abusive": 1}),
        ("2-7", {"neutral": 1}),
    ]


def test_channel_queue_bot_and_agent_become_tags(make_feeder):
    senders = [
        {"type": "agent_bot", "name": "Netty"},
        {"type": "user", "name": "Kim"},
        {"name": "A Customer"},
    ]
    feeder = make_feeder("chatwoot")(
        *(
            make_chatwoot_message(index, int("type" in sender), "hi", sender=sender)
            for index, sender in enumerate(senders)
        )
    )
    assert feeder.events[-1].tags == {
        "source": "chatwoot",
        "channel": "Channel::Api",
        "queue": "Broadband",
        "bot": "Netty",
        "agent": "Kim",
    }
