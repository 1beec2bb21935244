"""Checks the examples in docs/formats.md and docs/files.md."""

import shlex

from emowatch import limits
from emowatch.ingest.formats import FORMATS
from emowatch.ingest.sources import SourceConfig
from tests.support.command import parse_events, run_emowatch
from tests.support.manual import extract_command_arguments, extract_first_code_block, read_page

FORMATS_PAGE, FILES_PAGE = read_page("formats"), read_page("files")


def test_every_format_and_source_option_is_documented():
    assert [
        name
        for name in [*FORMATS, *SourceConfig.model_fields.keys() - {"format"}]
        if f"| `{name}` |" not in FORMATS_PAGE
    ] == []
    assert f"last {limits.MAX_HISTORY_MESSAGES} messages" in FORMATS_PAGE


def test_example_source_decodes_example_record(tmp_path):
    (tmp_path / "sources.yaml").write_text(extract_first_code_block(FORMATS_PAGE, "yaml"))
    record = extract_first_code_block(FORMATS_PAGE, "json").encode()
    (event,) = parse_events(
        run_emowatch(
            "analyze", "-", "--sources", tmp_path / "sources.yaml", "--format", "helpdesk", input=record
        )
    )
    assert (event["emotion"], event["tags"]) == (
        "dissatisfied",
        {"source": "helpdesk", "queue": "billing", "region": "eu"},
    )


def test_command_line_options_are_equivalent_to_example_source():
    options = (
        "--map conversation_id=ticket.number --map speaker=by --map text=body.plain --speaker requester=user"
    )
    options += """ --tag queue=ticket.group --filter "kind == 'comment'" """
    records = extract_first_code_block(FORMATS_PAGE, "json") + '{"kind": "opened"}\n'
    result = run_emowatch("analyze", "-", *shlex.split(options), input=records.encode())
    assert (result.returncode, [event["tags"] for event in parse_events(result)]) == (
        0,
        [{"queue": "billing"}],
    )


def test_example_csv_is_scored():
    table = extract_first_code_block(FILES_PAGE, "csv").encode()
    first, second, *_ = parse_events(run_emowatch("analyze", "-", input=table))
    assert (first["conversation_id"], first["emotion"], first["tags"]) == (
        "1017",
        "dissatisfied",
        {"queue": "billing"},
    )
    assert (second["type"], second["timestamp"]) == ("satisfaction", "2026-03-14T18:01:00Z")


def test_documented_commands_succeed():
    examples = extract_command_arguments(FILES_PAGE, "emowatch")
    assert examples
    for arguments in examples:
        result = run_emowatch(*arguments)
        assert (result.returncode, "abusive" in result.stdout) == (0, True)
