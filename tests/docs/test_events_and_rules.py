"""Checks the examples, fields and limits in docs/events.md and docs/rules.md against the code."""

import json

from emowatch import AlertEvent, EmotionEvent, SatisfactionEvent, SummaryEvent, Turn, limits
from emowatch.rules.loader import RuleSet
from tests.support.fakes import MANIFEST
from tests.support.manual import extract_first_code_block, extract_table_rows, read_page

EVENTS_PAGE = read_page("events")
RULES_PAGE = read_page("rules")


def test_example_turn_sets_every_field():
    turn = Turn(**json.loads(extract_first_code_block(EVENTS_PAGE, "json")))
    assert turn.model_fields_set == set(Turn.model_fields)


def test_every_event_field_is_documented():
    for event_class in (EmotionEvent, SatisfactionEvent, AlertEvent, SummaryEvent):
        assert [name for name in event_class.model_fields if f"`{name}`" not in EVENTS_PAGE] == []


def test_each_row_of_limits_table_matches_its_constant():
    assert [(quantity, limit) for quantity, limit, _ in extract_table_rows(EVENTS_PAGE, "quantity")] == [
        ("size of a record", f"{limits.MAX_RECORD_BYTES / 2**20:.10g} MiB"),
        ("length of `text`", f"{limits.MAX_TEXT_CHARACTERS:,} characters"),
        ("length of an id, a tag name or a slot name", f"{limits.MAX_ID_CHARACTERS:,} characters"),
        ("number of `tags`", f"{limits.MAX_TAGS:,}"),
        ("length of a tag value", f"{limits.MAX_TAG_CHARACTERS:,} characters"),
        ("number of slots in `state`", f"{limits.MAX_SLOTS:,}"),
        ("nesting depth of `state`", f"{limits.MAX_NESTING_DEPTH:,} levels"),
        ("length of `state` as JSON", f"{limits.MAX_STATE_CHARACTERS:,} characters"),
        ("turns in a conversation", f"{limits.MAX_TURNS:,}"),
        ("stored turns of a conversation id", f"{limits.MAX_STORED_TURNS:,}"),
    ]


def test_python_example_runs_on_shipped_model(capsys):
    exec(extract_first_code_block(EVENTS_PAGE, "python"), {})
    assert capsys.readouterr().out.startswith("abusive -0.")


def test_example_rules_are_valid(tmp_path):
    (tmp_path / "rules.yaml").write_text(extract_first_code_block(RULES_PAGE, "yaml"))
    rules = RuleSet(tmp_path / "rules.yaml")
    rules.validate_against_model(MANIFEST)
    assert len(rules.select_rules(MANIFEST)) == len(RuleSet().select_rules(MANIFEST)) + 3
