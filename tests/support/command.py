"""Runs the `emowatch` command in a subprocess, with the fake inference engine."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
EMOWATCH_COMMAND = [sys.executable, "-m", "tests.support.command"]


def encode_json_lines(*turns):
    return "".join(json.dumps(turn, ensure_ascii=False) + "\n" for turn in turns).encode()


def run_emowatch(*arguments, input=b"", **environment):
    """Run `emowatch` with additional `environment` variables, and return its decoded output."""
    command = [*EMOWATCH_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, input=input, capture_output=True, cwd=ROOT, env=os.environ | environment)
    return subprocess.CompletedProcess(
        command, result.returncode, result.stdout.decode(), result.stderr.decode()
    )


def parse_events(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_in_terminal(*arguments):
    """Run `emowatch` in a pseudo-terminal, and return its combined output."""
    controller_fd, terminal_fd = pty.openpty()
    environment = os.environ | {"NO_COLOR": "", "TERM": "xterm", "COLUMNS": "200"}
    command = [*EMOWATCH_COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=terminal_fd, stderr=terminal_fd, cwd=ROOT, env=environment):
        os.close(terminal_fd)
        output = b""
        with suppress(OSError):  # Linux raises EIO when the child closes the terminal.
            while chunk := os.read(controller_fd, 4096):
                output += chunk
    os.close(controller_fd)
    return output.decode().replace("\r\n", "\n")


if __name__ == "__main__":
    from emowatch import cli
    from emowatch.monitor import core
    from tests.support.fakes import FakeEngine

    core.open_engine = lambda settings: FakeEngine()
    cli.main()
