"""Every released command, flag and environment variable exists. Additions and help texts may change."""

import re

import pytest
from typer.main import get_command

from emowatch import cli
from emowatch.settings import Settings
from emowatch_trainer import cli as trainer_cli
from tests.compatibility.released import FIXTURES, read_json

APPS = {"emowatch": cli.app, "emowatch-trainer": trainer_cli.app}


@pytest.mark.parametrize("help_path", sorted((FIXTURES / "help").iterdir()), ids=lambda path: path.stem)
def test_released_command_keeps_its_flags_and_environment_variables(help_path):
    program, _, command_name = help_path.stem.partition(".")
    command = get_command(APPS[program])
    if command_name:
        command = command.commands[command_name]
    parameters = command.get_params(command.context_class(command))
    help_text = help_path.read_text(encoding="utf-8")

    # An option's row starts with its flags, after an asterisk if it is required.
    released_flags = set(
        " ".join(re.findall(r"^│ [* ]{0,4}((?:-[\w-]+ +)+)", help_text, re.MULTILINE)).split()
    )
    assert "--help" in released_flags
    assert released_flags <= {flag for option in parameters for flag in option.opts + option.secondary_opts}
    assert set(re.findall(r"env var: (\w+)", help_text)) <= {option.envvar for option in parameters}


def test_released_settings_exist():
    prefix = Settings.model_config["env_prefix"]
    assert set(read_json("settings.json")) <= {prefix + name.upper() for name in Settings.model_fields}
