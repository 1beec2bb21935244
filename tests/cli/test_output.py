"""Tests the output formats of `analyze`, and the published JSON Schemas."""

import csv
import io
import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
from jsonschema import Draft202012Validator

from emowatch import Monitor
from emowatch.domain.json_schemas import build_json_schema
from tests.support.command import EMOWATCH_COMMAND, ROOT, encode_json_lines, parse_events, run_emowatch
from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.fakes import FakeEngine
from tests.support.writers import make_dialogue_records, make_rasa_event

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " \t=1+1", "a;=1+1", 'a\t"=1+1', "a\n=1+1"]


def test_csv_output_has_one_row_per_turn_and_round_trips(tmp_path):
    turns = encode_json_lines(
        make_user_turn('You "idiot",\nreally. £5', tags={"queue": "a"}), make_system_turn("Sorry.")
    )
    with (tmp_path / "out.csv").open("wb") as file:
        subprocess.run(
            [*EMOWATCH_COMMAND, "analyze", "--csv", "-"], input=turns, stdout=file, cwd=ROOT, check=True
        )
    csv_text = (tmp_path / "out.csv").read_bytes().decode()
    assert csv_text.startswith("\ufeffconversation_id,")
    first_row, second_row = csv.DictReader(io.StringIO(csv_text))
    assert (first_row["text"], first_row["emotion"], first_row["alerts"]) == (
        'You "idiot",\nreally. £5',
        "abusive",
        "abuse",
    )
    assert (float(first_row["mood"]) < 0, second_row["risk"]) == (True, "0.9")
    rescored_event = parse_events(run_emowatch("analyze", tmp_path / "out.csv"))[0]
    assert (rescored_event["confidence"], rescored_event["tags"]) == (
        float(first_row["confidence"]),
        {"queue": "a"},
    )


def test_csv_output_contains_no_formula_with_any_delimiter():
    turns = [make_user_turn(text, text, turn_id=text, tags={text: text}) for text in FORMULAS]
    csv_text = run_emowatch("analyze", "--csv", "-", input=encode_json_lines(*turns)).stdout
    for delimiter in ",;\t":
        cells = [
            cell.strip() for row in csv.reader(io.StringIO(csv_text), delimiter=delimiter) for cell in row
        ]
        assert sum("1+1" in cell for cell in cells) >= len(FORMULAS)
        assert [
            cell for cell in cells if re.match(r"[=+@-]", cell) and not re.fullmatch(r"-[\d.]+", cell)
        ] == []


def test_summary_lists_totals_and_lowest_mood_conversations_on_stderr():
    turns = [make_user_turn("wrong", f"mild-{index}") for index in range(8)] + [
        make_user_turn("thanks", "happy"),
        make_system_turn("Sorry.", "worst"),
    ]
    turns += [
        make_user_turn("idiot", "worst"),
        make_user_turn("idiot again", "worst"),
        make_user_turn("idiot", "bad"),
        make_user_turn("thanks", "worst"),
    ]
    result = run_emowatch("analyze", "--summary", "-", input=encode_json_lines(*turns))
    totals, emotions, alerts, _, *lowest_mood_lines = result.stderr.strip().splitlines()
    assert (totals, emotions) == (
        "14 turns; 13 by users, in 11 conversations.",
        "Emotions: dissatisfied 8, abusive 3, satisfied 2",
    )
    assert alerts.startswith("Alerts: abuse 2")
    assert [line.split()[0][:5] for line in lowest_mood_lines] == ["worst", "bad", "mild-", "mild-", "mild-"]
    assert lowest_mood_lines[0].endswith("idiot again")
    assert len(parse_events(result)) > len(turns)


def test_summary_csv_and_backtest_count_turns_in_unsupported_languages():
    texts = ["Where is my parcel?", "Курьер опять не приехал", "да", "Nataka kurudishiwa pesa zangu sasa"]
    turns = encode_json_lines(*map(make_user_turn, texts))
    result = run_emowatch("analyze", "--summary", "--csv", "-", input=turns)
    assert result.stderr.strip().splitlines()[:3] == [
        "4 turns; 4 by users, in 1 conversation.",
        "Emotions: neutral 1",
        "Unsupported language: 3 user turns (ru 2, unidentified 1)",
    ]
    rows = csv.DictReader(io.StringIO(result.stdout))
    assert [row["language"] for row in rows] == ["en", "ru", "ru", ""]
    assert "Unsupported language: 3 of 4 user turns" in run_emowatch("backtest", "-", input=turns).stdout
    report = json.loads(run_emowatch("backtest", "--json", "-", input=turns).stdout)
    assert report["unsupported_language"] == {"turns": 3, "user_turns": 4}


def test_transcript_shows_buttons_and_conversation_end_and_counts_skipped_records():
    records = [
        make_rasa_event("user", text="hello"),
        make_rasa_event("slot", name="a", value=1),
        make_rasa_event("user", text="/deny"),
        make_rasa_event("action"),
        make_rasa_event("restart"),
    ]
    result = run_emowatch(
        "analyze", "--transcript", "--format", "rasa", "-", input=encode_json_lines(*records)
    )
    assert re.search(
        r"\n +user +/deny \[button\]\nEnded after 1 turn,.*\n\n1 turn; 1 by users", result.stdout
    )
    assert (result.returncode, result.stderr) == (0, "<stdin>: skipped 1 record with no turn\n")


def test_wrong_format_file_gives_one_error_that_names_format_option():
    result = run_emowatch("analyze", "-", input=encode_json_lines(*make_dialogue_records("chatwoot", 1)))
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.endswith("pass --format chatwoot\n")


def test_empty_file_gives_warning():
    assert (
        run_emowatch("analyze", "-", input=b"chat,role,text\n").stderr == "<stdin>: the file has no records\n"
    )


def test_large_file_shows_progress_bar_when_only_stdout_is_redirected(tmp_path):
    (tmp_path / "turns").write_bytes(encode_json_lines(*[make_user_turn("word " * 200)] * 100))
    controller_fd, terminal_fd = pty.openpty()
    command, environment = [*EMOWATCH_COMMAND, "analyze", tmp_path / "turns"], os.environ | {"TERM": "xterm"}
    with (
        (tmp_path / "out").open("wb") as output_file,
        subprocess.Popen(command, stdout=output_file, stderr=terminal_fd, cwd=ROOT, env=environment),
    ):
        os.close(terminal_fd)
        output = b""
        with suppress(OSError):  # Linux raises EIO when the child closes the terminal.
            while chunk := os.read(controller_fd, 4096):
                output += chunk
    os.close(controller_fd)
    assert re.search(rb"Scoring.*100%.*100 turns", output, re.DOTALL)
    assert len([json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]) == 100


def test_backtest_resets_rule_state_after_end_record():
    records = [
        make_rasa_event("user", text="idiot"),
        make_rasa_event("restart"),
        make_rasa_event("user", text="idiot"),
    ]
    result = run_emowatch("backtest", "--json", "--format", "rasa", "-", input=encode_json_lines(*records))
    assert [alert["rule"] for alert in json.loads(result.stdout)["alerts"]] == ["abuse", "abuse"]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["--map", "text=a b"], "--map: a b is not a JMESPath"),
        (["--encoding", "hex"], "--encoding: hex is not a text encoding"),
    ],
)
def test_invalid_input_option_exits_with_one_line_error(arguments, expected_error):
    result = run_emowatch("analyze", "-", *arguments)
    assert (result.returncode, result.stderr.count("\n"), result.stderr[: len(expected_error)]) == (
        2,
        1,
        expected_error,
    )


@pytest.mark.parametrize("kind", ["turn", "event"])
def test_published_schema_is_up_to_date(kind):
    published = json.loads((ROOT / f"docs/schemas/{kind}.json").read_text())
    assert published == build_json_schema(kind), f"run: emowatch schema {kind} > docs/schemas/{kind}.json"
    Draft202012Validator.check_schema(published)


def test_schemas_accept_real_turns_and_events_and_reject_invalid_ones():
    turns = [json.loads(line) for line in (ROOT / "examples/conversation.jsonl").read_text().splitlines()]
    with Monitor(engine=FakeEngine()) as monitor:
        published = [json.loads(event.to_json()) for event in monitor.observe(turns)]
    assert {event["type"] for event in published} == {"emotion", "satisfaction", "alert", "summary"}
    for kind, records in (("turn", turns), ("event", published)):
        validator = Draft202012Validator(build_json_schema(kind))
        for record in records:
            validator.validate(record)
            assert not validator.is_valid(record | {"conversation_id": None})
