"""Readers for the published files of the support corpora.

Each yields unlabelled dialogues. A shipped rating matches only if the reader keeps the same preceding turns
as the rated copy, so changing which turns a reader skips loses ratings.
"""

import csv
import gzip
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from emowatch_trainer.corpora.records import create_turn, read_archive_members, read_csv, read_zipped_csv
from emowatch_trainer.corpora.schema import Dialogue

_MAX_TEXT_CHARACTERS = 600
_IRC_MESSAGE = re.compile(r"\[\d\d:\d\d\] <(?P<nick>[^>]+)> (?P<text>.*\S)")
_IRC_CONTEXT_LINES = 1000  # each log starts with this many lines that are not annotated
_RSICS_FORUM_DATASET = "1"


def _create_dialogue(conversation_id: str, turns: Iterable[tuple[bool, str]]) -> Dialogue:
    """Return the dialogue of `turns`, pairs of `is_user` and text, with empty texts skipped."""
    return [
        create_turn(conversation_id, is_user, text.strip()[:_MAX_TEXT_CHARACTERS])
        for is_user, text in turns
        if text.strip()
    ]


def _create_single_turns(id_prefix: str, texts: Iterable[str]) -> Iterator[Dialogue]:
    for index, text in enumerate(texts):
        yield _create_dialogue(f"{id_prefix}:{index}", [(True, text)])


def read_abcd(path: Path) -> Iterator[Dialogue]:
    """Yield the chats of the train split in the ABCD file at `path`, without the agent's actions."""
    for entry in json.loads(gzip.decompress(path.read_bytes()))["train"]:
        turns = [(speaker == "customer", text) for speaker, text in entry["original"] if speaker != "action"]
        yield _create_dialogue(f"abcd-train:{entry['convo_id']}", turns)


def read_ubuntu_irc(path: Path) -> Iterator[Dialogue]:
    """Yield the conversations of the train logs in the repository archive at `path`.

    The first speaker is taken as the user. A message that is linked to no other is skipped.
    """
    members = dict(read_archive_members(path, "data/train/*.a*.txt"))
    for name, annotation in members.items():
        if not name.name.endswith(".annotation.txt"):
            continue
        log = members[name.with_name(name.name.replace(".annotation.", ".ascii."))].decode().split("\n")
        for indices in _cluster_linked_lines(annotation.decode()):
            annotated_indices = [index for index in indices if index >= _IRC_CONTEXT_LINES]
            messages = [match for index in annotated_indices if (match := _IRC_MESSAGE.match(log[index]))]
            if len(messages) > 1:
                turns = [(message["nick"] == messages[0]["nick"], message["text"]) for message in messages]
                date = name.name.partition(".")[0]
                yield _create_dialogue(f"ubuntu-irc-train:{date}-{annotated_indices[0]}", turns)


def _cluster_linked_lines(annotation: str) -> list[tuple[int, ...]]:
    """Return the connected components of `annotation`, whose lines each link two line indices."""
    clusters: dict[int, frozenset[int]] = {}
    for line in annotation.splitlines():
        linked_indices = [int(field) for field in line.split() if field.isdigit()]
        merged_cluster = frozenset(linked_indices).union(
            *(clusters.get(index, ()) for index in linked_indices)
        )
        clusters.update(dict.fromkeys(merged_cluster, merged_cluster))
    return sorted({tuple(sorted(cluster)) for cluster in clusters.values()})


def read_rsics(path: Path) -> Iterator[Dialogue]:
    """Yield the messages in RSiCS's headerless CSV file at `path`, without the annotation brackets."""
    row_counts: Counter[str] = Counter()
    with path.open(encoding="utf-8", newline="") as file:
        for dataset, _, _, _, text, *_ in csv.reader(file):
            prefix = "rsics-tripadvisor" if dataset == _RSICS_FORUM_DATASET else "rsics"
            yield _create_dialogue(f"{prefix}:{row_counts[prefix]}", [(True, re.sub(r"[\[\]]", "", text))])
            row_counts[prefix] += 1


def read_hint3(paths: Sequence[Path]) -> Iterator[Dialogue]:
    """Yield the queries of HINT3's test files at `paths`, which hold its real users' messages."""
    return _create_single_turns("hint3-test", (row["sentence"] for path in paths for row in read_csv(path)))


def read_cfpb(path: Path) -> Iterator[Dialogue]:
    """Yield each complaint that has a narrative, untruncated, from the zipped database at `path`."""
    for row in read_zipped_csv(path, "complaints.csv"):
        if narrative := row["Consumer complaint narrative"].strip():
            yield [create_turn(f"cfpb:{row['Complaint ID']}", True, narrative)]


def read_natcs(paths: Sequence[Path]) -> Iterator[Dialogue]:
    """Yield the calls in NatCS's JSON Lines files at `paths`."""
    for path in paths:
        for entry in map(json.loads, path.read_bytes().strip().splitlines()):
            turns = [(turn["speaker_role"] == "Customer", turn["utterance"]) for turn in entry["turns"]]
            yield _create_dialogue(f"natcs:{entry['dialogue_id']}", turns)


def read_star(path: Path) -> Iterator[Dialogue]:
    """Yield the dialogues in STAR's repository archive at `path`, with only the messages that were sent."""
    for _, content in read_archive_members(path, "dialogues/*.json"):
        entry = json.loads(content)
        turns = [
            (event["Agent"] == "User", event["Text"])
            for event in entry["Events"]
            if event["Action"] in ("utter", "pick_suggestion")
        ]
        yield _create_dialogue(f"star:{entry['DialogueID']}", turns)


def read_dbdc3(paths: Sequence[Path]) -> Iterator[Dialogue]:
    """Yield the dialogues in DBDC3's zip archives of development data at `paths`."""
    for path in paths:
        for name, content in read_archive_members(path, "*.log.json"):
            turns = [(turn["speaker"] == "U", turn["utterance"]) for turn in json.loads(content)["turns"]]
            yield _create_dialogue(f"dbdc3-dev:{name.name.partition('.')[0]}", turns)


def read_banking77(path: Path) -> Iterator[Dialogue]:
    """Yield the queries in BANKING77's train file at `path`."""
    return _create_single_turns("banking77-train", (row["text"] for row in read_csv(path)))


def read_github_incivility(path: Path) -> Iterator[Dialogue]:
    """Yield each issue thread in the file at `path`, with every comment as a user turn."""
    for issue_id, rows in groupby(read_csv(path), lambda row: row["issue_id"]):
        yield _create_dialogue(f"github-incivility:{issue_id}", [(True, row["comment_body"]) for row in rows])


def read_dynasent(path: Path) -> Iterator[Dialogue]:
    """Yield the round 2 train sentences in the DynaSent archive at `path` that have a majority label."""
    ((_, content),) = read_archive_members(path, "*-round02-dynabench-train.jsonl")
    entries = map(json.loads, content.strip().splitlines())
    return _create_single_turns(
        "dynasent-r2-train", (row["sentence"] for row in entries if row["gold_label"])
    )
