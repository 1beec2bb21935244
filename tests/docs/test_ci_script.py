"""`.ci/run` executes the README's test command in a new venv, and fails if any check fails.

The script runs in a temporary directory, with a stub in place of every installer and check.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
(README_COMMAND,) = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)

# Logs its command line, creates the environment that python3 or micromamba would create, and fails if its
# command line starts with $FAILING_COMMAND.
STUB = """#!/bin/bash
command_line="${0#"$PWD/stubs/"} $*"
echo "$command_line" >> commands.log
if [[ $command_line =~ ^(python3\\ -m\\ venv|micromamba.*\\ -p)\\ ([^ ]+) ]]; then
  mkdir -p "${BASH_REMATCH[2]}/bin"
  for name in pip pytest ruff mypy lint-imports; do cp "$0" "${BASH_REMATCH[2]}/bin/$name"; done
fi
[[ $command_line != "$FAILING_COMMAND"* ]]
"""


def run_with_stubs(directory, command, failing_command="none"):
    """Run the shell `command` in `directory`, and return its exit status and the stubs' command lines."""
    programs = [f"stubs/{name}" for name in ("python3", "micromamba", "apt-get", "sudo")]
    for name in [*programs, ".ci/install-triton", ".ci/check-install"]:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(STUB)
        path.chmod(0o755)
    shutil.copy(ROOT / ".ci/run", directory / ".ci")
    environment = {"PATH": f"{directory / 'stubs'}:{os.environ['PATH']}", "FAILING_COMMAND": failing_command}
    process = subprocess.run(["bash", "-c", command], cwd=directory, env=environment, check=False)
    return process.returncode, (directory / "commands.log").read_text().splitlines()


def test_ci_runs_only_the_readme_command_in_a_new_venv(tmp_path):
    _, expected_commands = run_with_stubs(tmp_path / "readme", README_COMMAND)
    previous_package = tmp_path / "ci/.venv/torch"
    previous_package.mkdir(parents=True)
    exit_status, commands = run_with_stubs(tmp_path / "ci", "bash .ci/run")
    assert exit_status == 0
    assert [command for command in commands if re.search(r"\.venv(/|$)", command)] == expected_commands
    assert not previous_package.exists()


@pytest.mark.parametrize(
    "failing_command",
    [
        ".venv/bin/pip",
        ".venv/bin/pytest",
        ".venv-train/bin/pytest tests/trainer",
        ".venv-train/bin/ruff check",
        ".venv-train/bin/ruff format",
        ".venv-train/bin/mypy",
        ".venv-train/bin/lint-imports",
        ".ci/check-install",
    ],
)
def test_ci_fails_if_one_check_fails(tmp_path, failing_command):
    exit_status, _ = run_with_stubs(tmp_path, "bash .ci/run", failing_command)
    assert exit_status == 1
