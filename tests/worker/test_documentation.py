"""Runs the examples in docs/kafka.md against the test servers."""

import gzip
import json

from tests.support.manual import extract_command_arguments, extract_first_code_block, read_page
from tests.support.pipeline import REPOSITORY_ROOT
from tests.support.traffic import make_turn


def test_documented_commands_succeed_and_dead_letter_matches_documentation(pipeline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(REPOSITORY_ROOT / "examples")
    (tmp_path / "monday.jsonl.gz").write_bytes(gzip.compress(json.dumps(make_turn("monday")).encode()))
    (tmp_path / "tuesday.jsonl").write_text(json.dumps(make_turn("tuesday")))
    worker_command, *other_commands = extract_command_arguments(read_page("kafka"), "emowatch")
    assert worker_command == ["worker"]
    pipeline.launch_worker()
    for arguments in other_commands:
        process = pipeline.run_command(*arguments)
        assert process.returncode == 0, process.stdout + process.stderr
    pipeline.send_turns([{"conversation_id": "c", "text": "who said this?"}])
    pipeline.wait_until_drained()
    assert {event["conversation_id"] for event in pipeline.get_events()} == {"c-17", "monday", "tuesday"}
    [dead_letter] = pipeline.get_dead_letters()
    documented = json.loads(extract_first_code_block(read_page("kafka"), "json"))
    assert (list(dead_letter), dead_letter["reason"]) == (list(documented), documented["reason"])
