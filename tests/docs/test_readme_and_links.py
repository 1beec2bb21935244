"""Checks the README's examples, the documented trainer commands, and every relative link."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manual import (
    DOCS_DIRECTORY,
    extract_code_blocks,
    extract_command_arguments,
    extract_first_code_block,
    read_page,
)

ROOT = DOCS_DIRECTORY.parent
README = (ROOT / "README.md").read_text()
MARKDOWN_PATHS = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]


def test_readme_analyze_command_scores_sample_conversation():
    _, *arguments = shlex.split(extract_code_blocks(README, "sh")[1].rpartition("&&")[2])
    command = [Path(sys.executable).with_name("emowatch"), *arguments]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    emotions = {json.loads(line).get("emotion") for line in output.splitlines()}
    assert emotions >= {"neutral", "dissatisfied", "abusive", "satisfied"}


def test_readme_python_example_runs(capsys):
    exec(extract_first_code_block(README, "python"), {})
    assert capsys.readouterr().out == "satisfied\n"


def test_trainer_accepts_documented_commands(monkeypatch, tmp_path):
    from typer.main import get_command

    from emowatch_trainer import recipe
    from emowatch_trainer.cli import app

    commands = extract_command_arguments(read_page("training"), "emowatch-trainer")
    assert len(commands) > 3
    monkeypatch.chdir(tmp_path)
    trained_run_names = set()
    for command_name, *arguments in commands:
        parameters = get_command(app).commands[command_name].make_context(command_name, arguments).params
        if command_name == "fit":
            loaded_recipe = recipe.load_recipe(
                ROOT / parameters["recipe_path"], parameters["overrides"] or ()
            )
            assert {loaded_recipe.start, *loaded_recipe.distil.teachers} - {None} <= trained_run_names
            trained_run_names.add(loaded_recipe.name)


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=lambda path: path.stem)
def test_relative_links_resolve_to_file_and_heading(path):
    for relative_path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / relative_path if relative_path else path
        assert target.exists(), relative_path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
