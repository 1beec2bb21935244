"""Sampling turns into a sheet, and reading the sheet after a spreadsheet program has saved it."""

import csv
import subprocess
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook
from typer.testing import CliRunner

from emowatch_trainer.cli import app
from emowatch_trainer.corpora import catalogue, spreadsheet
from emowatch_trainer.corpora.conversation_ids import get_conversation_id
from emowatch_trainer.corpora.splits import is_held_out
from emowatch_trainer.corpora.spreadsheet import SheetRow, SheetTurn
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.labels import AGENT_FLAGS, FLAGS
from tests.support.command import encode_json_lines
from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.fakes import FakeEngine
from tests.support.servers.process import find_program

CONTEXT_COLUMN, TEXT_COLUMN, LABEL_COLUMN, PICKED_COLUMN, ID_COLUMN, EARLIER_COLUMN, FLAGS_COLUMN = range(7)
TURNS = [
    SheetTurn("user", "=1+1"),
    SheetTurn("system", '-5; "quoted", café 😀'),
    SheetTurn("user", "007"),
    SheetTurn("system", ""),
    SheetTurn("user", "system: 1/2"),
]
ROWS = [
    SheetRow("000123", 1, TURNS[:1], "random", "neutral"),
    SheetRow("000123", 5, TURNS, "uncertain", "dissatisfied"),
    SheetRow("000123", 3, TURNS[:3], "random"),
    SheetRow("12345678901234567890", 9, TURNS[1:3], "random", "satisfied"),
]
EXPECTED_DIALOGUES = [
    (
        "000123",
        [("=1+1", "neutral"), *((turn.text, None) for turn in TURNS[1:4]), ("system: 1/2", "dissatisfied")],
    ),
    ("12345678901234567890", [(TURNS[1].text, None), ("007", "satisfied")]),
]


def read_texts_and_labels(path):
    return [
        (get_conversation_id(dialogue), [(turn.text, turn.label) for turn in dialogue])
        for dialogue in catalogue.load_corpus(str(path), path.parent)
    ]


def read_cells(path):
    return [list(row) for row in load_workbook(path).worksheets[0].values]


def write_csv(path, rows, delimiter=",", encoding="utf-8"):
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


@pytest.fixture
def workbook_path(tmp_path):
    spreadsheet.write_sheet(tmp_path / "labels.xlsx", ROWS)
    return tmp_path / "labels.xlsx"


@pytest.fixture
def run_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("emowatch.monitor.core.open_engine", lambda settings: FakeEngine())

    def run_command(records, *options, output_name="out.xlsx"):
        (tmp_path / "chats.jsonl").write_bytes(encode_json_lines(*records))
        arguments = ["sample", tmp_path / "chats.jsonl", "--out", tmp_path / output_name, *options]
        assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
        return spreadsheet.read_rows(tmp_path / output_name)

    return run_command


def test_overlapping_rows_form_one_dialogue_with_blank_labels_as_context(workbook_path):
    assert read_texts_and_labels(workbook_path) == EXPECTED_DIALOGUES


def test_no_cell_parses_as_formula_number_or_date(workbook_path):
    lines = [line for row in read_cells(workbook_path) for cell in row if cell for line in cell.splitlines()]
    assert all(line[0].isalpha() for line in lines)


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-8")])
def test_reordered_sheet_saved_as_csv_gives_same_dialogues(workbook_path, delimiter, encoding):
    header, *rows = read_cells(workbook_path)
    rows[0][LABEL_COLUMN], rows[1][LABEL_COLUMN] = " Neutral\xa0", "DISSATISFIED"
    del rows[2]
    table = [[name.title() for name in header], *rows[::-1], [None] * len(header), rows[0]]
    table = [["Labelled in March"], [], *([None, *row[::-1], "note"] for row in table)]
    csv_path = write_csv(workbook_path.with_name("Saved.CSV"), table, delimiter, encoding)
    assert read_texts_and_labels(csv_path) == EXPECTED_DIALOGUES


def test_libreoffice_round_trip_through_csv_preserves_dialogues(workbook_path, tmp_path):
    def convert_file(path, output_filter, *options):
        command = [
            find_program("soffice", "apt-get install libreoffice-calc"),
            f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}",
            "--headless",
            *options,
            "--convert-to",
            output_filter,
            "--outdir",
            "saved",
            path,
        ]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return tmp_path / "saved" / f"labels.{output_filter.partition(':')[0]}"

    csv_path = convert_file(workbook_path, "csv:Text - txt - csv (StarCalc):59,34,76")
    xlsx_path = convert_file(csv_path, "xlsx", "--infilter=CSV:59,34,76")
    assert read_texts_and_labels(csv_path) == read_texts_and_labels(xlsx_path) == EXPECTED_DIALOGUES


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(
        st.text() | st.sampled_from(["a\nuser: b", "_x000A_", "\x0b\x85\u2028", "😀" * 20_000]), min_size=1
    )
)
def test_any_text_stays_one_turn_within_cell_size_limit(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("any") / "labels.xlsx"
    turns = [SheetTurn("user", text) for text in texts[: spreadsheet.CONTEXT_TURNS + 1]]
    spreadsheet.write_sheet(path, [SheetRow("c", len(turns), turns, "random", "neutral")])
    assert [len(dialogue) for dialogue in spreadsheet.read_sheet(path)] == [len(turns)]
    assert max(len(cell.encode("utf-16-le")) // 2 for cell in read_cells(path)[1] if cell) <= 32_767


@pytest.mark.parametrize(
    ("cell", "expected_flags"),
    [
        (None, None),
        (" None", []),
        ("Self_Harm", ["self_harm"]),
        ("wants_human; cancellation,wants_human", ["cancellation", "wants_human"]),
    ],
)
def test_flags_cell_is_read_as_gold_flags(workbook_path, cell, expected_flags):
    rows = read_cells(workbook_path)[:2]
    rows[1][FLAGS_COLUMN] = cell
    [[turn]] = spreadsheet.read_sheet(write_csv(workbook_path.with_suffix(".csv"), rows))
    assert turn.gold_flags == expected_flags


def test_sheet_accepts_every_user_flag_without_a_label(tmp_path):
    flags = sorted(set(FLAGS) - AGENT_FLAGS)
    spreadsheet.write_sheet(tmp_path / "flags.xlsx", [replace(ROWS[0], label=None, flags=tuple(flags))])
    [[turn]] = spreadsheet.read_sheet(tmp_path / "flags.xlsx")
    assert (turn.label, turn.gold_flags) == (None, flags)


def test_flags_column_is_optional(workbook_path):
    rows = [row[:FLAGS_COLUMN] for row in read_cells(workbook_path)]
    assert read_texts_and_labels(write_csv(workbook_path.with_suffix(".csv"), rows)) == EXPECTED_DIALOGUES


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (LABEL_COLUMN, "disatisfied", "row 3: 'disatisfied' is not a label"),
        (PICKED_COLUMN, None, "row 3: `picked` should be"),
        (ID_COLUMN, "1.23E+19", "row 3: `id` should be"),
        (TEXT_COLUMN, None, "row 3: `text` should start"),
        (CONTEXT_COLUMN, "my note", "row 3: each turn"),
        (FLAGS_COLUMN, "agent_abuse", "row 3: 'agent_abuse' is not a flag of a user turn"),
        (FLAGS_COLUMN, "none, self_harm", "row 3: 'none' is not a flag"),
    ],
)
def test_invalid_cell_raises_error_with_row_number(workbook_path, column, value, message):
    rows = read_cells(workbook_path)
    rows[2][column] = value
    with pytest.raises(TrainerError, match=message):
        read_texts_and_labels(write_csv(workbook_path.with_suffix(".csv"), rows))


def test_ambiguous_or_unreadable_sheet_is_rejected(workbook_path):
    def replace_cell(row, column, value):
        return [*row[:column], value, *row[column + 1 :]]

    rows, csv_path = read_cells(workbook_path), workbook_path.with_suffix(".csv")
    conflicting_label = replace_cell(rows[1], LABEL_COLUMN, "abusive")
    conflicting_flags = [replace_cell(rows[1], FLAGS_COLUMN, value) for value in ("none", "self_harm")]
    for table, encoding, message in [
        ([*rows, conflicting_label], "utf-8", "row 6: .* abusive here, and neutral in row 2"),
        ([*rows, *conflicting_flags], "utf-8", "row 7: .* self_harm here, and none in row 6"),
        ([row[:EARLIER_COLUMN] for row in rows], "utf-8", "lacks earlier$"),
        ([[*row, row[LABEL_COLUMN]] for row in rows], "utf-8", "two columns are called label"),
        ([rows[0], rows[3]], "utf-8", "no label yet"),
        (rows, "cp1252", "CSV in UTF-8"),
    ]:
        with pytest.raises(TrainerError, match=message):
            read_texts_and_labels(write_csv(csv_path, table, encoding=encoding))
    workbook_path.write_bytes(workbook_path.read_bytes()[:500])
    with pytest.raises(TrainerError, match="can't read"):
        read_texts_and_labels(workbook_path)


def test_different_conversations_with_same_id_are_not_merged(tmp_path):
    other_turns = [SheetTurn("system", "hi"), SheetTurn("user", "bye")]
    other_row = SheetRow("000123", 2, other_turns, "random", "excited")
    spreadsheet.write_sheet(tmp_path / "both.xlsx", [*ROWS[:3], other_row])
    expected = [EXPECTED_DIALOGUES[0], ("000123", [("hi", None), ("bye", "excited")])]
    assert read_texts_and_labels(tmp_path / "both.xlsx") == expected


def test_sample_never_overwrites_a_sheet(run_sample, workbook_path):
    original_content = workbook_path.read_bytes()
    with pytest.raises(TrainerError, match="may contain labels"):
        run_sample([make_user_turn("hello")], output_name=workbook_path.name)
    assert workbook_path.read_bytes() == original_content


def test_random_turns_are_independent_of_model_and_uncertain_turns_have_low_margin(run_sample):
    # The fake engine gives a text with "maybe" a low margin.
    turns = [make_user_turn(f"{'maybe' if n % 4 == 0 else 'so'} wrong {n}", f"c{n}") for n in range(400)]
    rows = run_sample(turns, "--random", 100, "--uncertain", 20)
    low_margin_counts = Counter(row.picked for row in rows if "maybe" in row.turns[-1].text)
    assert (len({row.conversation_id for row in rows}), low_margin_counts["uncertain"]) == (120, 20)
    assert 15 < low_margin_counts["random"] < 35
    assert not any(is_held_out(row.conversation_id) for row in rows if row.picked == "uncertain")
    assert {row.picked for row in rows[:60]} == {row.picked for row in rows[60:]}

    shuffled_turns = Random(0).sample(turns, 400)
    resampled = run_sample(shuffled_turns, "--random", 100, "--uncertain", 0, output_name="second.xlsx")
    expected_ids = {row.conversation_id for row in rows if row.picked == "random"}
    assert {row.conversation_id for row in resampled} == expected_ids


def test_skip_excludes_turns_of_earlier_sheet(run_sample, tmp_path):
    turns = [make_user_turn(f"hello {number}", f"c{number}") for number in range(30)]
    rows = run_sample(turns, "--random", 20, "--uncertain", 0)
    rows += run_sample(turns, "--skip", tmp_path / "out.xlsx", output_name="second.xlsx")
    assert sorted(row.conversation_id for row in rows) == sorted(f"c{number}" for number in range(30))


def test_context_is_limited_to_preceding_turns_since_last_conversation_end(run_sample):
    turns = [
        make_user_turn("old", end=True),
        *(make_system_turn(f"s{number}") for number in range(20)),
        make_user_turn("late"),
        make_system_turn("after"),
        make_user_turn("over", "d", end=True),
        make_user_turn("anew", "d"),
    ]
    contexts = {row.turns[-1].text: [turn.text for turn in row.turns[:-1]] for row in run_sample(turns)}
    assert contexts == {"old": [], "late": [f"s{number}" for number in range(8, 20)], "over": [], "anew": []}


def test_short_retention_does_not_reduce_sample(run_sample, monkeypatch):
    monkeypatch.setenv("EMOWATCH_SILENCE", "0.000001")
    monkeypatch.setenv("EMOWATCH_RETENTION", "0.000002")
    monkeypatch.setattr("emowatch.monitor.core._EXPIRY_INTERVAL_SECONDS", 0)
    turns = [make_user_turn("hello", f"c{number}", end=True) for number in range(1500)]
    assert len(run_sample(turns, "--random", 50, "--uncertain", 0)) == 50


def test_sheet_contains_no_contact_details_tags_or_slots(run_sample, tmp_path, monkeypatch):
    monkeypatch.setenv("EMOWATCH_REDACT", "false")
    personal_fields = {"tags": {"name": "Zwartendijk"}, "state": {"who": "Zwartendijk"}}
    [row] = run_sample(
        [
            make_system_turn("Is it ann@example.com?", "+447911123456"),
            make_user_turn("Yes", "+447911123456", **personal_fields),
        ]
    )
    content = str(read_cells(tmp_path / "out.xlsx"))
    assert [value for value in ("ann@", "7911", "Zwartendijk") if value in content] == []
    assert row.turns == [SheetTurn("system", "Is it [email]?"), SheetTurn("user", "Yes")]


def test_sample_decodes_openai_format_like_analyze(run_sample):
    messages = [{"role": role, "content": text} for role, text in [("user", "hi"), ("assistant", "yes?")]]
    histories = [messages, [*messages, {"role": "user", "content": "wrong"}]]
    calls = [{"conversation_id": "c", "messages": history} for history in histories]
    rows = sorted(run_sample(calls, "--format", "openai"), key=lambda row: row.turn_number)
    assert [[turn.text for turn in row.turns] for row in rows] == [["hi"], ["hi", "yes?", "wrong"]]
