"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

CorporaDirectory = Annotated[
    Path, typer.Option("--corpora", envvar="EMOWATCH_CORPORA", help="The directory of converted corpora.")
]
RunsDirectory = Annotated[
    Path, typer.Option("--runs", envvar="EMOWATCH_RUNS", help="The directory of training runs.")
]
RecipeOverrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override the recipe with a line of TOML, such as seed=2.")
]
JsonOutput = Annotated[bool, typer.Option("--json", help="Print JSON Lines instead of tables.")]
