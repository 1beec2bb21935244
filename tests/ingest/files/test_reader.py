"""Opening and reading input files."""

import gzip
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch import limits
from emowatch.ingest.files.lines import split_lines
from emowatch.ingest.files.reader import FileError, read_records
from emowatch.ingest.sources import NATIVE_DECODER
from tests.support.command import encode_json_lines
from tests.support.dialogue import make_user_turn

TEXTS = ["café 😠", "one\u2028line\x85still"]
CANONICAL_CONTENT = encode_json_lines(*map(make_user_turn, TEXTS))
BOM = "\ufeff".encode()


def read_raw_records(tmp_path, content):
    (tmp_path / "turns").write_bytes(content)
    return [line for batch in read_records(tmp_path / "turns") for line in batch]


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CONTENT,
        CANONICAL_CONTENT.rstrip(),
        BOM + CANONICAL_CONTENT,
        BOM + b"\n" + CANONICAL_CONTENT.replace(b"\n", b"\n" + BOM),
        CANONICAL_CONTENT.replace(b"\n", b"\r\n"),
        CANONICAL_CONTENT.replace(b"\n", b"\r"),
        CANONICAL_CONTENT.replace(b"\n", b" \n\t\n\n"),
        gzip.compress(BOM + CANONICAL_CONTENT),
    ],
    ids=["clean", "no trailing newline", "BOM", "concatenated files", "CRLF", "CR", "blank lines", "gzip"],
)
def test_line_endings_bom_and_gzip_do_not_change_turns(tmp_path, content):
    assert [
        item.turn.text
        for line in read_raw_records(tmp_path, content)
        for item in NATIVE_DECODER.decode(line.value).items
    ] == TEXTS


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([b"a", b"\r", b"\n"]), min_size=1, max_size=4).map(b"".join)))
def test_split_lines_is_independent_of_chunk_boundaries(chunks):
    assert [line for lines in split_lines(chunks) for line in lines] == b"".join(chunks).splitlines()


def test_oversized_line_uses_bounded_memory_and_preserves_line_numbers(tmp_path):
    content = gzip.compress(b"{" + b"x" * 50 * limits.MAX_RECORD_BYTES + b"\n\nnext\n", 1)
    tracemalloc.start()
    oversized_record, next_record = read_raw_records(tmp_path, content)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(oversized_record.value) > limits.MAX_RECORD_BYTES > peak_bytes / 8
    assert next_record == (3, b"next", "")


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (gzip.compress(CANONICAL_CONTENT)[:-12], "ended before"),
        (b'[\n  {\n    "text": "hi"\n', ":4: not JSON"),
    ],
    ids=["truncated gzip", "truncated JSON"],
)
def test_unreadable_file_error_gives_name_and_cause(tmp_path, content, expected_error):
    with pytest.raises(FileError, match=f"turns.*{expected_error}"):
        read_raw_records(tmp_path, content)
