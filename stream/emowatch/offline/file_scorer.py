"""Scores files with a monitor that has an in-memory store, for `analyze`, `backtest` and `sample`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import time

from emowatch.domain.records import Record
from emowatch.errors import InvalidRecordError
from emowatch.ingest.files.lines import STDIN, RawRecord
from emowatch.ingest.files.options import FileOptions
from emowatch.ingest.files.reader import FileError, get_display_name, read_records
from emowatch.ingest.sources import NATIVE_DECODER, SourceDecoder, WrongFormatError
from emowatch.ingest.validation import PartialRecordError, accept_record
from emowatch.monitor.core import Monitor
from emowatch.monitor.results import BatchResult
from emowatch.rules.definitions import RuleInput
from emowatch.settings import Settings
from emowatch.stores.sqlite import SqliteStore
from emowatch.text import format_count

_MAX_BATCH_RECORDS = 8192
_MAX_BATCH_BYTES = 4 * 1024 * 1024


@dataclass
class _FileCounters:
    """The record counts of one file."""

    file_name: str
    valid_count: int = 0
    skipped_count: int = 0
    duplicate_count: int = 0
    first_duplicate_line: object = None


def _merge_batches(batches: Iterator[list[RawRecord]]) -> Iterator[list[RawRecord]]:
    """Merge `batches` into larger ones, because inference is fastest on many conversations at once.

    The first batches stay small, so that output starts early.
    """
    raw_records: list[RawRecord] = []
    byte_count = yielded_count = 0
    try:
        for batch in batches:
            raw_records += batch
            byte_count += sum(len(raw_record.value) for raw_record in batch)
            if (
                len(raw_records) >= min(8 * yielded_count, _MAX_BATCH_RECORDS)
                or byte_count >= _MAX_BATCH_BYTES
            ):
                yield raw_records
                raw_records, byte_count, yielded_count = [], 0, yielded_count + len(raw_records)
    except FileError:
        if raw_records:
            yield raw_records
        raise
    if raw_records:
        yield raw_records


class FileScorer:
    """Scores the records of files. It reports each invalid record, and continues with the next one."""

    def __init__(
        self,
        settings: Settings,
        decoder: SourceDecoder = NATIVE_DECODER,
        file_options: FileOptions | None = None,
        *,
        on_warning: Callable[[str], None],
        backtesting: bool = False,
    ) -> None:
        """Create a monitor from `settings` for records that `decoder` decodes and `file_options` describes.

        `on_warning` receives each error and warning message. If `backtesting` is true, labels are read and
        the configured rules file is ignored, because a backtest evaluates its own rules.
        """
        if backtesting:
            settings = settings.model_copy(update={"rules": None})
        self.monitor = Monitor(settings, store=SqliteStore())
        self._decoder = decoder
        self._file_options = (file_options or FileOptions())._replace(
            field_expressions=decoder.field_expressions
        )
        self._backtesting = backtesting
        self._on_warning = on_warning
        self.error_count = 0

    def score_files(
        self, paths: Sequence[Path], on_progress: Callable[[int], None] | None = None
    ) -> Iterator[BatchResult]:
        """Score the files in `paths` in order, and yield the result of each batch.

        `on_progress` receives the number of bytes read since its previous call. Each invalid record or
        unreadable file increments `error_count`.
        """
        for path in paths:
            counters, previous_error_count = _FileCounters(get_display_name(path)), self.error_count
            try:
                yield from self._score_file(path, counters, on_progress)
            except FileError as error:
                self._report_error(str(error))
            if not counters.valid_count and self.error_count == previous_error_count:
                self._on_warning(f"{counters.file_name}: the file has no records")
            if counters.duplicate_count:
                location = f"{counters.file_name}:{counters.first_duplicate_line}"
                suffix = (
                    f", and {counters.duplicate_count - 1:,} more like it"
                    if counters.duplicate_count > 1
                    else ""
                )
                self._on_warning(f"{location}: skipped a turn that repeats an earlier turn_id{suffix}")
            if counters.skipped_count:
                skipped_total = format_count(counters.skipped_count, "record")
                self._on_warning(f"{counters.file_name}: skipped {skipped_total} with no turn")

    def iter_rule_inputs(
        self,
        paths: Sequence[Path],
        on_progress: Callable[[int], None] | None = None,
        on_end: Callable[[str], None] | None = None,
    ) -> Iterator[tuple[RuleInput, str | None, bool]]:
        """Score `paths`, and yield each turn's rule input, its label, and whether it ends its conversation.

        `on_progress` is as in `score_files`. `on_end` receives the ID of each conversation that a record
        other than a turn ends.
        """
        for result in self.score_files(paths, on_progress):
            for record, events, rule_input in result.applied:
                if rule_input and record.kind == "turn":
                    yield rule_input, str(record.origin.get("label", "")) or None, record.end
                elif events and on_end:
                    on_end(record.conversation_id)

    def end_all_conversations(self) -> Iterator[BatchResult]:
        """End every open conversation, and yield the result of each batch."""
        return self.monitor.end_idle_conversations(0)

    def _score_file(
        self, path: Path, counters: _FileCounters, on_progress: Callable[[int], None] | None
    ) -> Iterator[BatchResult]:
        # The idle timeout applies only to pipes, so that a file's events do not depend on processing time.
        is_pipe = not self._backtesting and not Path("/dev/stdin" if path == STDIN else path).is_file()
        batches = read_records(path, self._file_options, on_progress)
        for raw_records in batches if is_pipe else _merge_batches(batches):
            if is_pipe:
                yield from self.monitor.end_idle_conversations()
            result = self.monitor.save_batch(self._accept_records(raw_records, counters))
            for turn, _, reason in result.rejected:
                self._report_error(f"{counters.file_name}:{turn.origin['line']}: {reason}")
            if result.duplicates:
                counters.duplicate_count += len(result.duplicates)
                counters.first_duplicate_line = (
                    counters.first_duplicate_line or result.duplicates[0].origin["line"]
                )
            yield result

    def _accept_records(self, raw_records: list[RawRecord], counters: _FileCounters) -> list[Record]:
        now, redaction_enabled = time(), self.monitor.settings.redact
        accepted_records: list[Record] = []
        for line_number, value, parse_error in raw_records:
            try:
                if parse_error:
                    raise InvalidRecordError(parse_error)
                records = accept_record(
                    value,
                    received_time=now,
                    source=self._decoder,
                    origin={"line": line_number},
                    redaction_enabled=redaction_enabled,
                    include_labels=self._backtesting,
                )
            except InvalidRecordError as error:
                # If no record has been valid, every remaining record would report the same error.
                if isinstance(error, WrongFormatError) and not counters.valid_count:
                    raise FileError(
                        f"{counters.file_name}:{line_number}: {error}; pass --format {error.format}"
                    ) from None
                self._report_error(f"{counters.file_name}:{line_number}: {error}")
                accepted_records += error.records if isinstance(error, PartialRecordError) else ()
            else:
                accepted_records += records
                counters.valid_count += 1
                counters.skipped_count += not records
        return accepted_records

    def _report_error(self, message: str) -> None:
        self.error_count += 1
        self._on_warning(message)
