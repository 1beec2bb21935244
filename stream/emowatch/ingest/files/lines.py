"""Streams a file as decompressed UTF-8 chunks, and splits the chunks into lines."""

import codecs
import gzip
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from emowatch import limits

STDIN = Path("-")

_CHUNK_BYTES = 128 * 1024
_GZIP_MAGIC = b"\x1f\x8b"


class RawRecord(NamedTuple):
    """One record of a file as JSON, with the number of its first line."""

    line_number: int
    value: bytes
    """A line that exceeds `limits.MAX_RECORD_BYTES` is truncated, but still exceeds that limit."""
    error: str = ""
    """The reason why `value` is empty, if the record could not be parsed."""


class FileParseError(Exception):
    """The file cannot be parsed from `line_number` onwards."""

    def __init__(self, line_number: int, reason: str) -> None:
        super().__init__(reason)
        self.line_number = line_number


def make_utf8_error(line_number: int) -> FileParseError:
    """Return the error for invalid UTF-8 at `line_number`."""
    return FileParseError(
        line_number, "not UTF-8: save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"
    )


def read_chunks(
    path: Path, encoding: str | None, on_progress: Callable[[int], None] | None
) -> Iterator[bytes]:
    """Yield the content of `path` as it becomes available, decompressing gzip and converting from `encoding`.

    `on_progress` receives the number of bytes read from disk since its previous call.
    """
    with ExitStack() as stack:
        file = stack.enter_context(open(0 if path == STDIN else path, "rb", closefd=path != STDIN))
        stream: BufferedIOBase = file
        if file.peek().startswith(_GZIP_MAGIC):
            stream = stack.enter_context(gzip.GzipFile(fileobj=file))
        chunks: Iterator[bytes] = iter(lambda: stream.read1(_CHUNK_BYTES), b"")
        if encoding:
            chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding))
        reported_bytes = 0
        for chunk in chunks:
            yield chunk
            if on_progress and file.seekable():
                on_progress(file.tell() - reported_bytes)
                reported_bytes = file.tell()


def split_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Yield a list of the lines that each of `chunks` completes."""
    partial_line, follows_carriage_return = b"", False
    for chunk in chunks:
        if follows_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        follows_carriage_return = chunk.endswith(b"\r")
        lines = (partial_line + chunk).splitlines()
        partial_line = b""
        if lines and not chunk.endswith((b"\n", b"\r")):
            partial_line = lines.pop()[: limits.MAX_RECORD_BYTES + 1]
        yield lines
    if partial_line:
        yield [partial_line]
