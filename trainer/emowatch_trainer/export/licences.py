"""The terms on which a model may be used, derived from the licences of its sources."""

import re
from collections.abc import Sequence

from emowatch.model.manifest import DataSource
from emowatch_trainer.corpora.catalogue import EVALUATION_ONLY_SOURCES

OWN_DATA_LICENCE = "own"
"""The licence of data that belongs to the user who trains on it."""

_NON_COMMERCIAL = re.compile(r"\bNC\b|non-?\s?commercial", re.IGNORECASE)
_PERMISSIVE = re.compile(
    r"Apache[ -]2\.0|MIT|BSD-[23]-Clause|CC0([ -]1\.0)?|CC[ -]BY[ -]([34]\.0|2\.0[ -]FR)"
    rf"|CDLA-Permissive-2\.0|public domain|part of emowatch|{OWN_DATA_LICENCE}",
    re.IGNORECASE,
)
_NO_DERIVATIVES = re.compile(r"CC[ -]BY-ND[ -]4\.0", re.IGNORECASE)
_CONDITIONAL_LICENCES = {
    re.compile(r"CC[ -]BY-SA[ -][34]\.0", re.IGNORECASE): "which asks that adaptations be shared alike",
    re.compile(
        r"ODbL[ -]1\.0", re.IGNORECASE
    ): "which asks for a notice that names the database and its licence",
    _NO_DERIVATIVES: "and was used only to calibrate and measure",
}
"""The licences that allow commercial use on a condition, each with the clause that states it."""


def describe_licence(sources: Sequence[DataSource]) -> str:
    """Return one sentence that states the terms of a model made from `sources`.

    A licence that this module does not list is never assumed to allow commercial use.
    """
    if non_commercial := [source for source in sources if _NON_COMMERCIAL.search(source.licence)]:
        return f"Non-commercial use only: {_format_sources(non_commercial)}"
    if unknown := [source for source in sources if not _allows_commercial_use(source)]:
        names = ", ".join(f"{source.name} ({source.licence})" for source in unknown)
        return f"Not cleared for commercial use: check the licence of {names}"
    conditions = [
        f"{_format_sources(matches)}, {clause}"
        for pattern, clause in _CONDITIONAL_LICENCES.items()
        if (matches := [source for source in sources if pattern.fullmatch(source.licence)])
    ]
    return "; ".join(["Every source's licence allows commercial use, with credit", *conditions])


def _allows_commercial_use(source: DataSource) -> bool:
    if _NO_DERIVATIVES.fullmatch(source.licence):
        # Any other source with this licence may have been trained on.
        return source in EVALUATION_ONLY_SOURCES
    return any(pattern.fullmatch(source.licence) for pattern in (_PERMISSIVE, *_CONDITIONAL_LICENCES))


def _format_sources(sources: Sequence[DataSource]) -> str:
    return ", and ".join(f"{source.name} is {source.licence}" for source in sources)
