"""Source configuration, field mapping and format detection."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch.config.yaml_file import YamlError
from emowatch.domain.events import parse_event
from emowatch.errors import InvalidRecordError
from emowatch.ingest.formats import FORMATS
from emowatch.ingest.sources import SourceRegistry
from emowatch.settings import Settings
from tests.support.dialogue import make_user_turn
from tests.support.feed import RecordFeeder
from tests.support.writers import SOURCES_YAML, make_chatwoot_message, make_dialogue_records, make_rasa_event

PRODUCT_FORMATS = [name for name in FORMATS if name != "mapped"]


def make_settings_with_sources(tmp_path, content):
    (tmp_path / "sources.yaml").write_text(content)
    return Settings(sources=tmp_path / "sources.yaml")


def test_mapped_source_decodes_custom_json_and_sets_source_tag(make_feeder, tmp_path):
    feeder = make_feeder("helpdesk", make_settings_with_sources(tmp_path, SOURCES_YAML))(
        *make_dialogue_records("helpdesk", 17)[:3]
    )
    assert [(turn.conversation_id, turn.turn_id, turn.speaker) for turn in feeder.turns] == [
        ("17", "0", "user"),
        ("17", "1", "system"),
    ]
    assert (feeder.skipped_count, feeder.events[0].tags) == (1, {"source": "helpdesk"})


def test_mapped_record_can_contain_several_turns_and_an_end(make_feeder):
    fields = {"conversation_id": "record.id", "speaker": "from", "text": "said", "end": "status == 'closed'"}
    lines = [
        {"from": "Client", "said": "hi", "tags": ["theirs"]},
        {"from": "BOT", "said": "Hello."},
        {"status": "closed"},
    ]
    feeder = make_feeder("mapped", each="lines", map=fields)({"id": 4, "lines": lines})
    assert [event.type for event in feeder.events] == ["emotion", "satisfaction", "summary"]


def test_filter_and_tag_expressions_apply_to_product_formats(make_feeder):
    options = {
        "filter": "!starts_with(sender_id, 'test-')",
        "tags": {"bot": "metadata.brand", "region": "'eu'", "by": "mail"},
    }
    feeder = make_feeder("rasa", **options)(
        make_rasa_event("user", "test-1", text="idiot"),
        make_rasa_event("user", text="hi", mail="kim@example.com"),
    )
    assert [event.tags for event in feeder.events] == [
        {"source": "rasa", "bot": "net", "region": "eu", "by": "[email]"}
    ]


def test_private_note_suppresses_expression_errors(make_feeder):
    note = make_chatwoot_message(1, "outgoing", "What an idiot.", private=True)
    assert (
        make_feeder("chatwoot", tags={"size": "length(id)"}, filter="abs(content)").decode_record(note) == []
    )


@pytest.mark.parametrize("format", PRODUCT_FORMATS)
def test_id_prefix_applies_to_every_record_type(make_feeder, format):
    feeder = make_feeder(format, id_prefix="eu:")
    conversation_ids = {
        decoded_record.conversation_id
        for record in make_dialogue_records(format, 17)
        for decoded_record in feeder.decode_record(record)
    }
    assert conversation_ids == {"eu:2-17" if format == "chatwoot" else "eu:17"}


@pytest.mark.parametrize("actual", PRODUCT_FORMATS)
def test_wrong_format_error_names_detected_format(make_feeder, actual):
    for expected in set(PRODUCT_FORMATS) - {actual}:
        feeder = make_feeder(expected)
        for record in make_dialogue_records(actual, "c"):
            with pytest.raises(
                InvalidRecordError, match=f"looks like the format {actual}, but was read as {expected}"
            ):
                feeder.decode_record(record)


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"map": {"text": "body.plain"}}, r"text \(body.plain\) is missing"),
        ({"map": {"text": "abs(text)"}}, r"abs\(text\) fails"),
        ({"map": {"speaker": "text"}}, r"speaker \(text\) should be .* --speaker NAME=user"),
        ({"each": "text"}, "should return a list of objects"),
        ({"filter": "text > `1`"}, "fails on this record"),
    ],
)
def test_expression_error_names_expression_and_omits_customer_text(make_feeder, options, expected_error):
    with pytest.raises(InvalidRecordError, match=expected_error) as error:
        make_feeder("mapped", **options)(make_user_turn("secret"))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        ("format: morse", ":2: .*format should be one of"),
        ("format: mapped\n    map: {text: 'a b'}", ":4: text: a b is not a JMESPath expression"),
        ("format: mapped\n    map: {txet: a}", ":2: .*but not txet"),
        ("format: rasa\n    filter: lenght(text)", ":4: filter: .*Unknown function"),
        ("format: rasa\n    fliter: a", ":4: fliter is not known here: did you mean filter"),
        ("format: otel\n    wants_human: [a]", ":2: .*only for the format rasa"),
    ],
)
def test_sources_file_error_includes_line_number(tmp_path, entry, expected_error):
    with pytest.raises(YamlError, match=f"sources.yaml{expected_error}"):
        SourceRegistry(make_settings_with_sources(tmp_path, f"sources:\n  mine:\n    {entry}\n"))


def iter_json_locations(value):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield value, key
        yield from iter_json_locations(child)


UNEXPECTED_VALUES = [
    None,
    True,
    7,
    -1.5,
    1e300,
    "",
    "secret\ud83d",
    [],
    ["secret"],
    [{}],
    {},
    {"secret": ["secret"]},
]


@pytest.mark.parametrize("format", PRODUCT_FORMATS[1:])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(data=st.data())
def test_mutated_record_is_rejected_without_customer_text_or_its_events_round_trip(format, data):
    record = json.loads(json.dumps(data.draw(st.sampled_from(make_dialogue_records(format, "c")))))
    container, key = data.draw(st.sampled_from(list(iter_json_locations(record))))
    container[key] = data.draw(st.sampled_from(UNEXPECTED_VALUES))
    feeder, error_message = RecordFeeder(SourceRegistry(Settings())[format]), ""
    with feeder.monitor:
        try:
            feeder(record)
        except InvalidRecordError as error:
            error_message = str(error)
    assert "secret" not in error_message
    assert [parse_event(event.to_json()) for event in feeder.events] == feeder.events
