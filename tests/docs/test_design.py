"""Checks the layer tables in docs/design.md against the import contracts in pyproject.toml."""

import re
import tomllib

from tests.support.command import ROOT
from tests.support.manual import extract_table_rows, read_page


def test_documented_layers_match_import_contracts():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    expected_layers = [layer.split(" | ") for contract in contracts for layer in contract.get("layers", ())]
    rows = extract_table_rows(read_page("design"), "layer")
    assert expected_layers
    assert [re.findall(r"`(\w+)`", modules) for modules, _ in rows] == expected_layers
