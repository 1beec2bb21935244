"""Checks the tables in docs/configuration.md against `Settings`."""

import pytest

from emowatch.settings import Settings
from tests.support.manual import extract_table_rows, read_page

ROWS = extract_table_rows(read_page("configuration"), "variable")
DOCUMENTED_DEFAULTS = {variable.strip("`"): default.strip("`") for variable, default, _ in ROWS}


def test_every_setting_has_exactly_one_row_with_description():
    expected_variables = [f"`EMOWATCH_{name.upper()}`" for name in Settings.model_fields]
    assert sorted(variable for variable, _, _ in ROWS) == sorted(expected_variables)
    assert [variable for variable, _, description in ROWS if not description] == []


@pytest.mark.parametrize("name", Settings.model_fields)
def test_documented_default_equals_field_default(name):
    expected = Settings.model_fields[name].default
    if documented := DOCUMENTED_DEFAULTS[f"EMOWATCH_{name.upper()}"]:
        assert getattr(Settings(**{name: documented}), name) == expected
    else:
        assert expected in (None, [])
