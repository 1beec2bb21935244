"""Extracts code blocks, commands and tables from the Markdown pages in docs/."""

import re
import shlex
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_page(name):
    """Return the contents of docs/`name`.md."""
    return (DOCS_DIRECTORY / f"{name}.md").read_text()


def extract_code_blocks(markdown, language):
    """Return the contents of each fenced code block in `markdown` that is marked as `language`."""
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


def extract_first_code_block(markdown, language):
    """Return the contents of the first `language` code block in `markdown`."""
    return extract_code_blocks(markdown, language)[0]


def extract_command_arguments(markdown, program):
    """Return the argument list of each shell command in `markdown` that starts with `program`."""
    lines = "".join(extract_code_blocks(markdown, "sh")).replace("\\\n", "").splitlines()
    return [
        shlex.split(line.removesuffix("&"), comments=True)[1:]
        for line in lines
        if line.startswith(f"{program} ")
    ]


def extract_table_rows(markdown, first_header):
    """Return the cells of each body row of the tables in `markdown` whose first column is `first_header`."""
    pattern = rf"^\| {re.escape(first_header)} \|.*\n\|---.*\n((?:\|.*\n)+)"
    rows = "".join(re.findall(pattern, markdown, re.MULTILINE)).splitlines()
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]
