"""Functions that the corpus readers share, to parse records, create turns, and sample and split dialogues."""

import csv
import heapq
import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from emowatch_trainer.corpora.schema import CorpusTurn, Dialogue, is_in_dev_split

Splits = dict[str, list[Dialogue]]
"""The dialogues of a corpus, by the name of their split."""


def create_turn(conversation_id: str, is_user: bool, text: str, **fields: Any) -> CorpusTurn:
    """Return a turn of `conversation_id` with `text`: a user turn if `is_user`, else a system turn.

    `fields` are other fields of `CorpusTurn`.
    """
    return CorpusTurn(
        conversation_id=conversation_id, speaker="user" if is_user else "system", text=text, **fields
    )


def read_csv(path: Path) -> Iterator[dict[str, str]]:
    """Yield each row of the CSV file at `path`, by the names in its header."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)


def read_zipped_csv(path: Path, member: str) -> Iterator[dict[str, str]]:
    """Yield each row of the CSV file `member` of the zip archive at `path`, without extracting it."""
    with ZipFile(path) as archive, io.TextIOWrapper(archive.open(member), "utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)


def read_tsv(path: Path) -> list[list[str]]:
    """Return the tab-separated fields of each non-empty line at `path`. A quote is an ordinary character."""
    return [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n") if line]


def read_archive_members(path: Path, pattern: str) -> Iterator[tuple[Path, bytes]]:
    """Yield the name and content of each member of the zip archive at `path` that matches `pattern`.

    `pattern` is a glob, matched from the right. The metadata files that macOS adds are skipped.
    """
    with ZipFile(path) as archive:
        for name in sorted(archive.namelist()):
            if Path(name).match(pattern) and not Path(name).name.startswith("._"):
                yield Path(name), archive.read(name)


def hash_dialogue_id(dialogue: Dialogue) -> int:
    """Return a hash of the id of `dialogue`, as a sort key that shuffles dialogues reproducibly."""
    # The id is reversed to make the order independent of `is_in_dev_split`, which uses the same hash.
    return zlib.crc32(dialogue[0].conversation_id[::-1].encode())


def sample_dialogues(dialogues: Iterable[Dialogue], count: int) -> list[Dialogue]:
    """Return at most `count` of `dialogues`. The sample depends on their ids, not on their order."""
    return heapq.nsmallest(count, dialogues, key=hash_dialogue_id)


def split_dialogues(dialogues: Iterable[Dialogue], dev_share: float) -> Splits:
    """Return `train` and `dev` splits, with about `dev_share` of `dialogues` in `dev`, chosen by id."""
    splits: Splits = {"train": [], "dev": []}
    for dialogue in dialogues:
        splits["dev" if is_in_dev_split(dialogue[0].conversation_id, dev_share) else "train"].append(dialogue)
    return splits
