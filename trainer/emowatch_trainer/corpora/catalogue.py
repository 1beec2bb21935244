"""Preparing, locating and loading the corpora that recipes can name.

A `part` is `corpus/split`, such as `emowoz/dev` or `written/turns`, or the path of a corpus-format file or
of a spreadsheet.
"""

import csv
from collections.abc import Iterable, Mapping
from gzip import BadGzipFile
from itertools import chain
from pathlib import Path
from zipfile import BadZipFile

from emowatch.model.manifest import DataSource
from emowatch_trainer.corpora import registry, schema, spreadsheet, synthetic
from emowatch_trainer.corpora.downloads import download_files, find_local_files
from emowatch_trainer.corpora.records import Splits
from emowatch_trainer.corpora.schema import Dialogue
from emowatch_trainer.corpora.support import prepare_support_corpus
from emowatch_trainer.errors import TrainerError

PUBLIC_CORPORA = {
    **registry.BENCHMARK_CORPORA,
    **registry.TASK_CORPORA,
    **registry.ABUSE_CORPORA,
    **registry.MULTILINGUAL_CORPORA,
    **registry.SUPPORT_CORPORA,
}
EVALUATION_ONLY_SOURCES = frozenset(
    corpus.source for corpus in PUBLIC_CORPORA.values() if corpus.evaluation_only
)
SENTIMENT_CORPUS = "goemotions/train"
SUPPLIED_CREDIT = "supplied by whoever trained this model"
"""The credit of a corpus that is neither public nor part of emowatch."""

_UNLABELLED_SOURCES = {
    "sgd": DataSource("Schema-Guided Dialogue", "Rastogi et al. 2020", "CC BY-SA 4.0"),
    "tm1_woz": DataSource("Taskmaster-1", "Byrne et al. 2019", "CC BY 4.0"),
    "tm4": DataSource("Taskmaster-4", "Byrne and Ganesh 2024", "CC BY 4.0"),
}
_WRITTEN_SOURCE = DataSource(
    "emowatch's written dialogues", "this project; model-written and model-labelled", "part of emowatch"
)


def prepare_corpus(name: str, corpora_directory: Path, local_directory: Path | None) -> Splits:
    """Write the splits of the public corpus `name` into `corpora_directory`, and return them.

    The corpus is downloaded unless `local_directory` is given. Its subdirectory `name` then holds either the
    published files or corpus-format files. Prints how many shipped ratings matched, if the corpus has any.

    Raises:
        TrainerError: A file can't be obtained, or is not in the expected format.
    """
    corpus = PUBLIC_CORPORA[name]
    directory = (local_directory or corpora_directory / "downloads") / name
    converted_paths = [path for path in sorted(directory.glob("*.jsonl*")) if path.name not in corpus.urls]
    if local_directory and converted_paths:
        splits = _collect_splits(
            name, {path.name.partition(".")[0]: schema.read_corpus(path) for path in converted_paths}
        )
    else:
        paths = (find_local_files if local_directory else download_files)(corpus.urls, directory)
        try:
            splits = _collect_splits(name, corpus.convert(paths))
        except (LookupError, ValueError, EOFError, csv.Error, BadGzipFile, BadZipFile) as error:
            raise TrainerError(
                f"a file in {directory} is not in {corpus.source.name}'s published format "
                f"({type(error).__name__}: {error})"
            ) from error
    for split, dialogues in splits.items():
        schema.write_corpus(corpora_directory / name / f"{split}.jsonl.gz", dialogues)
    return splits


def _collect_splits(name: str, splits: Mapping[str, Iterable[Dialogue]]) -> Splits:
    """Return `splits` as lists, or joined with the shipped ratings if the corpus `name` has any."""
    if (options := PUBLIC_CORPORA[name].support_options) is None:
        return {split: list(dialogues) for split, dialogues in splits.items()}
    support_corpus = prepare_support_corpus(name, chain.from_iterable(splits.values()), options)
    print(f"  matched {support_corpus.matched_count:,} of {support_corpus.rating_count:,} shipped ratings")
    return support_corpus.splits


def is_file(part: str) -> bool:
    """Return whether `part` is a file's path, not the name of a split."""
    return ".jsonl" in part or spreadsheet.is_sheet(part)


def get_path(part: str, corpora_directory: Path) -> Path:
    """Return the path of `part`. A named split is in `corpora_directory`."""
    return Path(part) if is_file(part) else corpora_directory / f"{part}.jsonl.gz"


def load_corpus(part: str, corpora_directory: Path) -> list[Dialogue]:
    """Return the dialogues of `part`. A named split is read from `corpora_directory`.

    Raises:
        TrainerError: Its file is missing or invalid.
    """
    name, _, split = part.partition("/")
    path = get_path(part, corpora_directory)
    if is_file(part):
        return spreadsheet.read_sheet(path) if spreadsheet.is_sheet(part) else schema.read_corpus(path)
    if name == "written":
        return synthetic.load_part(split)
    if not path.is_file():
        raise TrainerError(
            f"there is no corpus {part!r} at {path}: `emowatch-trainer data` prepares the public ones"
        )
    return schema.read_corpus(path)


def get_source(part: str) -> DataSource:
    """Return the credit and licence of `part`. A prepared split keeps them when it is named by its path."""
    path = Path(part.removesuffix(".jsonl.gz"))
    name = None if is_file(str(path)) else path.parent.name
    if name == "unlabelled":
        if path.name in _UNLABELLED_SOURCES:
            return _UNLABELLED_SOURCES[path.name]
    elif name in PUBLIC_CORPORA:
        return PUBLIC_CORPORA[name].source
    elif name == "written" and not is_file(part):
        return _WRITTEN_SOURCE
    return DataSource(Path(part).name, SUPPLIED_CREDIT, "not stated")


def is_evaluation_only(part: str) -> bool:
    """Return whether `part` belongs to a corpus whose terms allow measuring and calibrating, not training."""
    return get_source(part) in EVALUATION_ONLY_SOURCES
