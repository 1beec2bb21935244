"""Tests multi-line JSON and CSV input. test_reader.py covers JSON Lines."""

import csv
import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch import limits
from emowatch.errors import InvalidRecordError
from emowatch.ingest.files.json_reader import read_json_document
from emowatch.ingest.files.options import FileOptions
from emowatch.ingest.files.reader import FileError, read_records
from emowatch.ingest.sources import NATIVE_DECODER, SourceRegistry
from emowatch.settings import Settings

HEADER = ["conversation_id", "speaker", "text"]
ROWS = [
    ["17", "user", 'No; I said "Friday",\n\n{"not": Monday}. £5'],
    ["17", "system", "0042"],
    ["18", "user", "[sic] ok"],
]
TURNS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def format_csv(cell_rows=(HEADER, *ROWS), **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(cell_rows)
    return buffer.getvalue()


@pytest.fixture
def read_file(tmp_path):
    """Return a function that reads file content, and returns a turn or an error message per record."""

    def read_file(content, name="export", decoder=NATIVE_DECODER, **file_options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        results = []
        for raw_records in read_records(
            tmp_path / name, FileOptions(**file_options, field_expressions=decoder.field_expressions)
        ):
            for line_number, value, error_message in raw_records:
                try:
                    results += (
                        [f"{line_number}: {error_message}"]
                        if error_message
                        else [item.turn for item in decoder.decode(value).items]
                    )
                except InvalidRecordError as error:
                    results.append(f"{line_number}: {error}")
        return results

    return read_file


def convert_to_rows(turns):
    return [
        turn if isinstance(turn, str) else [turn.conversation_id, turn.speaker, turn.text] for turn in turns
    ]


ROWS_WITH_SPEAKER_ALIASES = [
    [row[0], name, row[2]] for row, name in zip(ROWS, ["Customer", "AGENT", " client "], strict=True)
]
FILE_VARIANTS = {
    "commas": format_csv(),
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "all cells quoted": format_csv(quoting=csv.QUOTE_ALL),
    "a byte-order mark": "\ufeff" + format_csv(quoting=csv.QUOTE_ALL),
    "LF without a trailing newline": format_csv(lineterminator="\n").rstrip(),
    "CRLF in cells too": format_csv(lineterminator="\n").replace("\n", "\r\n"),
    "Excel's separator line": "sep=;\r\n" + format_csv(delimiter=";"),
    "a title": format_csv([["[Export] Chats, March", "", ""], [], ["Text", "only"], HEADER, *ROWS]),
    "empty rows": format_csv([HEADER, [], ROWS[0], ["", "", ""], [" "], *ROWS[1:], ["", "", ""]]),
    "empty and other columns": format_csv([["", *row, "x", ""] for row in (HEADER, *ROWS)]),
    "concatenated files": format_csv([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "column name synonyms": format_csv([["Ticket #", "ROLE", " Message "], *ROWS_WITH_SPEAKER_ALIASES]),
    "reversed columns": format_csv(
        [row[::-1] for row in (["chatId", "From", "Body"], *ROWS_WITH_SPEAKER_ALIASES)]
    ),
    "role and sender columns": format_csv(
        [["Sender", "Session ID", "Role", "Utterance"], *(["Kim", *row] for row in ROWS)]
    ),
    "float IDs from pandas": format_csv([HEADER, *([f"{row[0]}.0", *row[1:]] for row in ROWS)]),
    "gzip": gzip.compress(format_csv().encode()),
    "a list on one line": json.dumps(TURNS),
    "an indented list": "\ufeff" + json.dumps(TURNS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
    "a gzipped list": gzip.compress(json.dumps(TURNS).encode()),
    "indented records": "\n".join(json.dumps(turn, indent=2) for turn in TURNS),
    "one list per line": "".join(json.dumps([turn]) + "\n" for turn in TURNS),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_same_turns(read_file, variant):
    assert convert_to_rows(read_file(FILE_VARIANTS[variant])) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    "content", [format_csv(), json.dumps(TURNS, ensure_ascii=False)], ids=["table", "list"]
)
def test_non_utf8_file_requires_encoding_option(read_file, content, encoding):
    with pytest.raises(FileError, match=r"export:\d: not UTF-8: .*--encoding"):
        read_file(content.encode(encoding))
    assert convert_to_rows(read_file(content.encode(encoding), encoding=encoding)) == ROWS


def test_columns_map_to_tags_slots_and_end(read_file):
    header = [*HEADER, "Queue", "tag:tier", "state.day", "tags", "State", "End", "Message ID"]
    complete_turn, minimal_turn = read_file(
        format_csv(
            [header, [*ROWS[0], "billing", "2", "Friday", '{"vip": true}', "open", "TRUE", "9"], ROWS[1]]
        )
    )
    assert (complete_turn.tags, complete_turn.state, complete_turn.end, complete_turn.turn_id) == (
        {"queue": "billing", "tier": "2", "vip": "true"},
        {"day": "Friday"},
        True,
        "9",
    )
    assert (minimal_turn.tags, minimal_turn.state, minimal_turn.end, minimal_turn.turn_id) == (
        {},
        None,
        False,
        None,
    )


def test_end_column_is_ignored_when_start_column_exists(read_file):
    turns = read_file("call,speaker,start,end,text\n1,caller,0,1,Hello\n1,agent,1,2.5,Hi\n")
    assert [turn.end for turn in turns] == [False, False]


def test_mapped_columns_need_no_recognized_name(read_file):
    decoder = SourceRegistry(Settings()).build_decoder(
        "native", map={"text": '"Was gesagt"', "conversation_id": "'one'"}, speakers={"Kunde": "user"}
    )
    assert convert_to_rows(read_file("Export\nText;Was gesagt;Role\nno;Hallo;KUNDE\n", decoder=decoder)) == [
        ["one", "user", "Hallo"]
    ]


def read_timestamps(read_file, *cells, column_names=("Timestamp",), **file_options):
    turns = read_file(
        format_csv([[*HEADER, *column_names], *([*ROWS[1], *cell.split("|")] for cell in cells)]),
        **file_options,
    )
    return [
        turn if isinstance(turn, str) else turn.timestamp and f"{turn.timestamp:%Y-%m-%d %H:%M}"
        for turn in turns
    ]


def test_spreadsheet_timestamp_formats_are_parsed(read_file):
    cells = [
        "2026-03-14 18:00",
        "2026/03/14 18:00",
        "14.03.2026 18:00",
        "14/3/26 18:00",
        "Mar 14, 2026 6:00 PM",
    ]
    cells += [
        "14-Mar-2026 19:00 +01:00",
        "2026-03-14 18:00:00 UTC",
        "46095.75",
        "46095,75",
        "1773511200",
        "20260314180000",
    ]
    assert read_timestamps(read_file, *cells) == ["2026-03-14 18:00"] * len(cells)
    assert read_timestamps(read_file, "3/14/2026|6:00 PM", "|18:00", column_names=["Date", "Time"]) == [
        "2026-03-14 18:00",
        None,
    ]
    assert read_timestamps(read_file, "2026-03-14 18:00 CST", "soon")[0].startswith(
        "2: timestamp should be a date and time"
    )


def test_ambiguous_date_requires_earlier_unambiguous_date_or_option(read_file):
    with pytest.raises(FileError, match=r"export:3: in 01/02/2026, .* --dates dmy"):
        read_timestamps(read_file, "01/01/2026", "01/02/2026")
    assert read_timestamps(read_file, "01/02/2026", date_order="mdy") == ["2026-01-02 00:00"]
    assert read_timestamps(read_file, "31/01/2026", "01/02/2026")[1] == "2026-02-01 00:00"
    with pytest.raises(FileError, match="not in the order dmy"):
        read_timestamps(read_file, "31/01/2026", "02/13/2026")


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (format_csv(ROWS[1:]), ":1: .*no column for conversation_id or speaker or text"),
        ("Title\nid,speaker,text\n", ":2: .*no column for conversation_id: .*--map conversation_id=COLUMN"),
        ("chat,speaker,Message,msg\n", r":1: columns 3 \(Message\) and 4 \(msg\) could both be text"),
        (
            format_csv([HEADER, ["1.23457E+15", "user", "hi"]]),
            ":2: a spreadsheet has rounded conversation_id",
        ),
        (b"PK\x03\x04\x14\x00", ":1: this is a workbook"),
        (json.dumps(TURNS)[:-1], ":1: the list is not closed"),
        ('[\n{"text": "a"},\n{"text": secret}]', ":3: not JSON"),
        ('[{"text": "' + "x" * 2 * limits.MAX_RECORD_BYTES, ":1: .*over the limit"),
    ],
    ids=range(8),
)
def test_ambiguous_or_malformed_file_error_gives_line_and_cause(read_file, content, expected_error):
    with pytest.raises(FileError, match=f"export{expected_error}"):
        read_file(content)


def test_invalid_row_is_reported_by_line_and_other_rows_are_read(read_file):
    invalid_rows = '1,user,secret, and more\n1,user,"secret" it is\n1,secret,hi\n,user,secret\n1,user\n'
    results = convert_to_rows(
        read_file(format_csv() + invalid_rows + format_csv([ROWS[1]]) + '1,user,"secret\n1,user,kept\n')
    )
    expected_errors = [
        "7: the row has more cells",
        "8: the row is not valid CSV",
        "9: speaker should be",
        "10: conversation_id is empty",
        "11: text is missing",
    ]
    assert [
        error_message[: len(expected_error)]
        for error_message, expected_error in zip(results[3:8], expected_errors, strict=True)
    ] == expected_errors
    assert (results[:3], results[8]) == (ROWS, ROWS[1])
    assert (results[9][:28], results[10]) == ("13: the row is not valid CSV", ["1", "user", "kept"])
    assert "secret" not in str(results)


def test_tsv_allows_unescaped_quotes(read_file):
    texts = ['"Great" service', '"Never closed', 'a 12" pizza']
    content = "chat\tspeaker\ttext\n" + "".join(f"1\tuser\t{text}\n" for text in texts)
    assert [turn.text for turn in read_file(content)] == texts


def test_mapped_timestamp_column_accepts_spreadsheet_formats(read_file):
    decoder = SourceRegistry(Settings()).build_decoder("native", map={"timestamp": "Zeit"})
    assert read_timestamps(read_file, "14.03.2026 18:00", column_names=["Zeit"], decoder=decoder) == [
        "2026-03-14 18:00"
    ]


def test_invalid_list_item_does_not_drop_other_items(read_file):
    assert convert_to_rows(
        read_file(json.dumps([TURNS[0], {"speaker": "user", "text": ""}, TURNS[1]], indent=1))
    ) == [
        ROWS[0],
        "7: conversation_id is missing",
        ROWS[1],
    ]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 40), st.sampled_from([None, 2]))
def test_json_list_parsing_is_independent_of_chunk_boundaries(chunk_size, indent):
    content = json.dumps(TURNS, indent=indent, ensure_ascii=False).encode()
    batches = read_json_document(
        content[start : start + chunk_size] for start in range(0, len(content), chunk_size)
    )
    assert [raw_record for raw_records in batches for raw_record in raw_records] == next(
        read_json_document([content])
    )


@pytest.mark.parametrize("file_type", ["table", "list"])
def test_peak_memory_is_below_quarter_of_file_size(tmp_path, file_type):
    row = ["1", "user", "word " * 400]
    content = (
        format_csv([HEADER, *[row] * 5000])
        if file_type == "table"
        else json.dumps([dict(zip(HEADER, row, strict=True))] * 5000)
    )
    (tmp_path / "export").write_text(content)
    tracemalloc.start()
    record_count = sum(map(len, read_records(tmp_path / "export")))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert record_count == 5000
    assert peak_bytes < len(content) / 4
