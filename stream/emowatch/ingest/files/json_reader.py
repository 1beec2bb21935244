"""Streams records from multi-line JSON: a list of any length, or a sequence of indented objects."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator

from emowatch import limits
from emowatch.ingest.files.lines import FileParseError, RawRecord, make_utf8_error
from emowatch.ingest.formats.envelopes import JSON_DECODER

_RECORD_SEPARATOR = re.compile(r"[\s,\[\]\ufeff]*")


def read_json_document(chunks: Iterable[bytes]) -> Iterator[list[RawRecord]]:
    """Yield a list of the records that each of `chunks` completes.

    Raises:
        FileParseError: The input is not UTF-8 JSON, is truncated, or has an oversized record.
    """
    decoder = codecs.getincrementaldecoder("utf-8")()
    buffer, line_number, list_depth = "", 1, 0
    pending_error = None
    for chunk in chunks:
        try:
            buffer += decoder.decode(chunk)
        except UnicodeDecodeError as error:
            raise make_utf8_error(
                line_number + buffer.count("\n") + error.object.count(b"\n", 0, error.start)
            ) from None
        records, offset, pending_error = [], 0, None
        while pending_error is None:
            separator = _RECORD_SEPARATOR.match(buffer, offset)
            assert separator
            line_number, offset = line_number + separator[0].count("\n"), separator.end()
            list_depth += separator[0].count("[") - separator[0].count("]")
            if offset == len(buffer):
                break
            try:
                _, end_offset = JSON_DECODER.raw_decode(buffer, offset)
            except json.JSONDecodeError as error:  # Usually, the record continues in the next chunk.
                error_line_number = line_number + buffer.count("\n", offset, error.pos)
                pending_error = FileParseError(
                    error_line_number, f"not JSON: {error.msg.removesuffix(' at')}"
                )
            except (RecursionError, ValueError):
                pending_error = FileParseError(
                    line_number, "the record is nested too deeply, or has a number with too many digits"
                )
            else:
                records.append(RawRecord(line_number, buffer[offset:end_offset].encode()))
                line_number, offset = line_number + buffer.count("\n", offset, end_offset), end_offset
        yield records
        buffer = buffer[offset:]
        if pending_error and len(buffer) > limits.MAX_RECORD_BYTES:
            raise FileParseError(
                line_number,
                f"the record is not JSON, or is over the limit of {limits.MAX_RECORD_BYTES:,} bytes",
            )
    if pending_error:
        raise pending_error
    if list_depth > 0:
        raise FileParseError(line_number, "the list is not closed: the file may be truncated")
