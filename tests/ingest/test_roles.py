"""The role of a system turn, from each input format to its event and transcript entry."""

import pytest

from emowatch import Monitor, Turn
from emowatch.ingest.files.options import FileOptions
from emowatch.ingest.files.reader import read_records
from tests.support import writers
from tests.support.dialogue import NOW, make_system_turn, make_user_turn
from tests.support.fakes import FakeClock, FakeEngine


def list_roles(feeder):
    """Return the role of each system turn, after checking that its event and transcript entry agree."""
    events = feeder.get_events_of_type("satisfaction")
    entries = feeder.monitor.transcript(events[0].conversation_id)
    roles = [event.role for event in events]
    assert [entry.role for entry in entries if entry.speaker == "system"] == roles
    assert all(entry.role is None for entry in entries if entry.speaker == "user")
    return roles


@pytest.mark.parametrize(
    ("speaker", "role", "expected_role"),
    [
        ("bot", None, "bot"),
        (" Assistant", None, "bot"),
        ("agent", None, "agent"),
        ("operator", "", "agent"),
        ("system", None, None),
        ("system", "Agent", "agent"),
        ("agent", "bot", "bot"),
        ("customer", "agent", None),
        ("system", "admin", None),
        ("bot", {"id": 7}, "bot"),
    ],
)
def test_role_defaults_to_the_speaker_name_and_an_unknown_value_is_ignored(speaker, role, expected_role):
    turn = Turn(conversation_id="c", speaker=speaker, text="hello", role=role)
    assert turn.role == Turn.model_validate_json(turn.model_dump_json()).role == expected_role


def test_role_does_not_change_event_ids():
    def list_event_ids(role):
        with Monitor(engine=FakeEngine(), clock=FakeClock()) as monitor:
            turns = [make_system_turn("sorry", role=role), make_user_turn("idiot", timestamp=NOW, end=True)]
            return [event.id for event in monitor.observe(turns)]

    assert list_event_ids("agent") == list_event_ids(None) != []


@pytest.mark.parametrize(
    ("format", "records", "expected_roles"),
    [
        (
            "rasa",
            [writers.make_rasa_event(event, text="hello") for event in ("user", "bot", "agent")],
            ["bot", "agent"],
        ),
        ("openai", [writers.make_openai_call(writers.make_messages("hello"), "hello")], ["bot"]),
        (
            "otel",
            [writers.make_span_batch(writers.make_span("1", writers.make_messages("hello"), "hello"))],
            ["bot"],
        ),
        (
            "chatwoot",
            [
                writers.make_chatwoot_message(index, "outgoing", "hello", sender={"type": sender_type})
                for index, sender_type in enumerate(["agent_bot", "captain_assistant", "user", None])
            ],
            ["bot", "bot", "agent", None],
        ),
        (
            "contact-lens",
            [
                writers.make_contact_lens_event(writers.make_segment(role, role, "hello"))
                for role in ("CUSTOMER", "AGENT", "SUPERVISOR", "CUSTOM_BOT", "SYSTEM")
            ],
            ["agent", "agent", "bot", "bot"],
        ),
    ],
)
def test_format_supplies_the_role(make_feeder, format, records, expected_roles):
    assert list_roles(make_feeder(format)(*records)) == expected_roles


def test_role_comes_from_a_mapping_or_a_speaker_alias(make_feeder):
    feeder = make_feeder("mapped", map={"role": "author.kind"}, speakers={"Maria": "agent"})
    feeder(make_system_turn("hello", author={"kind": "bot"}), make_user_turn("hello", speaker="maria"))
    assert list_roles(feeder) == ["bot", "agent"]


@pytest.mark.parametrize(
    "content",
    [
        "Chat,Speaker,Role,Text\nc,user,,hello\nc,system,bot,hello\nc,system,agent,hello\n",
        "Chat,Role,Text\nc,customer,hello\nc,assistant,hello\nc,agent,hello\n",
    ],
)
def test_role_comes_from_a_csv_column(make_feeder, tmp_path, content):
    (path := tmp_path / "turns.csv").write_text(content)
    records = [record.value for batch in read_records(path, FileOptions()) for record in batch]
    assert list_roles(make_feeder("native")(*records)) == ["bot", "agent"]
