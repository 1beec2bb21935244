"""The Amazon Connect Contact Lens input format."""

import pytest

from tests.support.writers import make_contact_lens_event, make_segment


def test_only_customer_role_maps_to_user(make_feeder):
    roles = ["CUSTOMER", "AGENT", "SUPERVISOR", "CUSTOM_BOT", "SYSTEM"]
    feeder = make_feeder("contact-lens")(
        make_contact_lens_event(*(make_segment(role, role, "hi") for role in roles))
    )
    assert [turn.speaker for turn in feeder.turns] == ["user"] + ["system"] * 4


def test_interactive_messages_and_non_transcript_segments_are_skipped(make_feeder):
    content_types = [
        "text/plain",
        "text/markdown",
        None,
        "application/json",
        "application/vnd.amazonaws.connect.message.interactive",
    ]
    other_segments = [
        {"Issues": {"Content": "idiot"}},
        {"PostContactSummary": {"Content": "idiot"}},
        {"Event": {}},
    ]
    transcript_segments = [
        make_segment(index, "CUSTOMER", str(content_type), ContentType=content_type)
        for index, content_type in enumerate(content_types)
    ]
    assert make_feeder("contact-lens")(
        make_contact_lens_event(*other_segments, *transcript_segments)
    ).texts == ["text/plain", "text/markdown", "None"]


@pytest.mark.parametrize(
    ("output", "expected_texts"), [("RedactedAndRaw", ["I am [PII]"]), ("Raw", ["I am Kim"])]
)
def test_raw_copy_is_skipped_when_redacted_copy_exists(make_feeder, output, expected_texts):
    copies = {"Raw": "I am Kim"} | ({"Redacted": "I am [PII]"} if output != "Raw" else {})
    records = [
        make_contact_lens_event(
            make_segment(output_type, "CUSTOMER", text),
            OutputType=output_type,
            StreamingSettings={"Output": output},
        )
        for output_type, text in copies.items()
    ]
    assert make_feeder("contact-lens")(*records).texts == expected_texts


@pytest.mark.parametrize("event_type", ["COMPLETED", "FAILED"])
def test_stream_end_event_ends_conversation(make_feeder, event_type):
    feeder = make_feeder("contact-lens")(
        make_contact_lens_event(event_type="STARTED"),
        make_contact_lens_event(make_segment("1", "CUSTOMER", "hi")),
        make_contact_lens_event(event_type=event_type),
    )
    assert [event.type for event in feeder.events] == ["emotion", "summary"]
