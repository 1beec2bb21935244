"""The `emowatch analyze` command."""

import gzip
import json
import os
import re
import subprocess
import sys

import pytest

from emowatch import Monitor
from tests.support.command import (
    EMOWATCH_COMMAND,
    ROOT,
    encode_json_lines,
    parse_events,
    run_emowatch,
    run_in_terminal,
)
from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.fakes import FakeEngine

SAMPLE_PATH = ROOT / "examples" / "conversation.jsonl"
CONTROL_SEQUENCES = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e\x08\r"


def test_piped_output_matches_python_api_events():
    turns = map(json.loads, SAMPLE_PATH.read_text().splitlines())
    result = run_emowatch("analyze", SAMPLE_PATH)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.encode().splitlines() == [
        event.to_json() for event in Monitor(engine=FakeEngine()).observe(turns)
    ]


def test_invalid_lines_and_files_are_reported_and_other_records_are_scored(tmp_path):
    path = tmp_path / "turns.jsonl"
    path.write_bytes(
        encode_json_lines(make_user_turn(""))
        + b"\n{secret\n"
        + encode_json_lines({"text": "secret"}, make_user_turn("secret poison"))
    )
    result = run_emowatch(
        "analyze",
        path,
        tmp_path / "absent",
        tmp_path,
        "-",
        input=b"\xff\n" + encode_json_lines(make_user_turn("thanks")),
    )
    assert [event["emotion"] for event in parse_events(result)] == ["neutral", "satisfied"]
    assert [line.split(": ")[:2] for line in result.stderr.splitlines()] == [
        [f"{path}:3", "not JSON"],
        [f"{path}:4", "conversation_id is missing; speaker is missing"],
        [f"{path}:5", "the model can't read this turn (RuntimeError)"],
        [f"{tmp_path}/absent", "No such file or directory"],
        [str(tmp_path), "Is a directory"],
        ["<stdin>:1", "not UTF-8 at byte 1"],
    ]
    assert (result.returncode, "secret" in result.stderr) == (1, False)


def test_truncated_large_file_is_scored_in_order_up_to_truncation(tmp_path):
    turns = [make_user_turn(f"hello {index}", f"c-{index % 300}", turn_id=index) for index in range(4000)]
    (path := tmp_path / "turns.jsonl.gz").write_bytes(gzip.compress(encode_json_lines(*turns))[:-4])
    result = run_emowatch("analyze", path)
    assert [event["turn_id"] for event in parse_events(result)] == [str(index) for index in range(4000)]
    assert (result.returncode, "after line 4000" in result.stderr) == (1, True)


def test_duplicate_turn_ids_are_skipped_and_reported():
    result = run_emowatch("analyze", "-", input=encode_json_lines(*[make_user_turn("hi", turn_id=1)] * 3))
    assert (result.returncode, len(parse_events(result))) == (0, 1)
    assert result.stderr == "<stdin>:2: skipped a turn that repeats an earlier turn_id, and 1 more like it\n"


def test_piped_turns_are_scored_immediately_and_idle_timeout_applies():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"EMOWATCH_SILENCE": "0.000001"}
    with subprocess.Popen([*EMOWATCH_COMMAND, "analyze", "-"], **pipes, cwd=ROOT, env=environment) as process:
        for expected in (["emotion"], ["summary", "emotion"]):
            process.stdin.write(encode_json_lines(make_user_turn("hello")))
            process.stdin.flush()
            assert [json.loads(process.stdout.readline())["type"] for _ in expected] == expected


def test_closed_output_pipe_causes_no_traceback(tmp_path):
    (tmp_path / "turns").write_bytes(encode_json_lines(*[make_user_turn("hello")] * 3000))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*EMOWATCH_COMMAND, "analyze", tmp_path / "turns"], **pipes, cwd=ROOT) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_analyze_persists_nothing_even_with_configured_store(tmp_path, redis):
    directory_variables = dict.fromkeys(["EMOWATCH_DATA_DIR", "HOME", "TMPDIR"], str(tmp_path))
    assert parse_events(run_emowatch("analyze", SAMPLE_PATH, EMOWATCH_REDIS=redis.url, **directory_variables))
    assert (list(tmp_path.iterdir()), redis.create_client().keys()) == ([], [])


def test_end_option_emits_summary_for_open_conversations():
    result = run_emowatch(
        "analyze",
        "-",
        "--end",
        input=encode_json_lines(make_user_turn("hi", "a"), make_system_turn("hi", "b")),
    )
    assert [event["type"] for event in parse_events(result)] == [
        "emotion",
        "satisfaction",
        "summary",
        "summary",
    ]


def test_terminal_output_is_coloured_redacted_transcript_with_alerts():
    output = run_in_terminal("analyze", SAMPLE_PATH)
    assert re.search(r"\x1b\[31mabusive +9\d%.*You useless idiot", output)
    assert "abuse (critical)" in output
    assert "my e-mail is [email]" in output
    assert "Ended after 11 turns" in output


@pytest.mark.parametrize("command", [["analyze"], ["analyze", "--json"], ["backtest"]])
def test_control_characters_in_customer_text_are_escaped_on_terminal(tmp_path, command):
    turn = make_user_turn(
        f"[red]idiot{CONTROL_SEQUENCES}",
        f"[bold]{CONTROL_SEQUENCES}",
        turn_id=CONTROL_SEQUENCES,
        tags={CONTROL_SEQUENCES: CONTROL_SEQUENCES},
        label=CONTROL_SEQUENCES,
    )
    (tmp_path / "turns").write_bytes(encode_json_lines(turn))
    output = run_in_terminal(*command, tmp_path / "turns")
    assert "[bold]" in output
    assert not set(re.sub(r"\x1b\[[\d;]*m", "", output)) & set("\x1b\x07\x9b\u202e\x08\r")


@pytest.mark.parametrize(
    ("arguments", "environment", "expected_error"),
    [
        (["--rules", "absent.yaml"], {}, "absent.yaml: No such file"),
        (["--format", "morse"], {}, "--format should be one of: native"),
        ([], {"EMOWATCH_SILENCE": "soon"}, "EMOWATCH_SILENCE: should be a duration"),
        ([], {"EMOWATCH_RETENTION": "5m"}, "EMOWATCH_RETENTION must be longer"),
    ],
)
def test_invalid_setup_exits_with_one_line_error(arguments, environment, expected_error):
    result = run_emowatch("analyze", SAMPLE_PATH, *arguments, **environment)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert result.stderr.startswith(expected_error)


def test_shipped_model_detects_sample_abuse_without_importing_server_libraries():
    program = (
        "import sys, emowatch.cli\ntry: emowatch.cli.main()\nfinally: print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, "analyze", SAMPLE_PATH], capture_output=True, text=True, check=True
    )
    assert [event["emotion"] for event in parse_events(result) if event.get("turn_id") == "m-9"] == [
        "abusive"
    ]
    assert not {"torch", "faust", "aiokafka", "redis", "grpc", "rich"} & set(result.stderr.split())
