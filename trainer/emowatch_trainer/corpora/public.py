"""Readers for the published files of the emotion benchmarks and the task-oriented dialogue corpora."""

import ast
import json
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any
from zipfile import ZipFile

from emowatch_trainer.corpora.records import Splits, create_turn, read_csv, read_tsv
from emowatch_trainer.corpora.schema import Dialogue, is_in_dev_split
from emowatch_trainer.labels import EMOWOZ_NAMES, LabelSetName

GOEMOTIONS_LABELS = (  # noqa: SIM905
    "admiration amusement anger annoyance approval caring confusion curiosity desire disappointment "
    "disapproval disgust embarrassment excitement fear gratitude grief joy love nervousness optimism pride "
    "realization relief remorse sadness surprise neutral"
).split()
_HOSTILE_EMOTIONS = {"anger", "annoyance", "disapproval", "disgust"}
_POSITIVE_EMOTIONS = {"admiration", "excitement", "gratitude", "joy", "love", "optimism", "pride", "relief"}
_MAIA_UPSET_EMOTIONS = {3, 5, 6}  # disappointment, frustration, anger
_EMPTY_SLOT_VALUES: tuple[object, ...] = ("", "not mentioned", "none", [])
_MULTIWOZ_DOMAINS = ("attraction", "hotel", "restaurant", "taxi", "train")
_CONVABUSE_DEV_SHARE = 0.15


def read_emowoz(multiwoz_path: Path, dialmage_path: Path, splits_path: Path) -> Splits:
    """Return EmoWOZ's splits, from `multiwoz_path`, `dialmage_path` and the ids in `splits_path`."""
    entries = {
        "multiwoz": json.loads(multiwoz_path.read_bytes()),
        "dialmage": json.loads(dialmage_path.read_bytes()),
    }
    return {
        split: [
            _convert_log(dialogue_id, source, entries[source][dialogue_id]["log"], has_labels=True)
            for source, dialogue_ids in ids_by_source.items()
            for dialogue_id in dict.fromkeys(dialogue_ids)  # the official list repeats an id
        ]
        for split, ids_by_source in json.loads(splits_path.read_bytes()).items()
    }


def read_multiwoz(path: Path) -> Splits:
    """Return the `train` and `dev` splits of the MultiWOZ 2.1 archive at `path`, with states and no labels.

    States cover the five domains of the usual 30 slots.
    """
    with ZipFile(path) as archive:
        entries = json.loads(archive.read("MultiWOZ_2.1/data.json"))
        dev_names = set(archive.read("MultiWOZ_2.1/valListFile.txt").decode().split())
        test_names = set(archive.read("MultiWOZ_2.1/testListFile.txt").decode().split())
    splits: Splits = {"train": [], "dev": []}
    for name, entry in entries.items():
        if name in test_names:
            continue
        for turn in entry["log"]:
            turn["metadata"] = {
                domain: slots for domain, slots in turn["metadata"].items() if domain in _MULTIWOZ_DOMAINS
            }
        dialogue = _convert_log(name.removesuffix(".json"), "multiwoz", entry["log"], has_labels=False)
        splits["dev" if name in dev_names else "train"].append(dialogue)
    return splits


def _convert_log(dialogue_id: str, source: str, log: list[dict[str, Any]], has_labels: bool) -> Dialogue:
    """Return the dialogue of `log`, whose turns alternate in MultiWOZ's format, the user first."""
    dialogue = []
    for index, (entry, reply) in enumerate(zip(log, [*log[1:], {}], strict=True)):
        is_user = index % 2 == 0
        fields: dict[str, Any] = {"tags": {"source": source}}
        if is_user:
            # MultiWOZ stores the state that follows a user turn on the system's reply.
            fields["gold_state"] = _flatten_state(reply.get("metadata"))
            fields["label"] = EMOWOZ_NAMES[entry["emotion"][3]["emotion"]] if has_labels else None
        dialogue.append(create_turn(dialogue_id, is_user, entry["text"], **fields))
    return dialogue


def _flatten_state(domains: dict[str, Any] | None) -> dict[str, Any] | None:
    if not domains:
        return None
    return {
        f"{domain}-{prefix}{slot.lower()}": value
        for domain, sections in domains.items()
        for section, prefix in (("semi", ""), ("book", "book "))
        for slot, value in sections[section].items()
        if slot != "booked" and value not in _EMPTY_SLOT_VALUES
    }


def split_convabuse(train_path: Path, valid_path: Path) -> Splits:
    """Return `train` and `dev` from the file at `train_path`, split by chat, and `test` from `valid_path`.

    ConvAbuse's own test file is not used.
    """
    splits: Splits = {"train": [], "dev": [], "test": list(read_convabuse(valid_path))}
    for dialogue in read_convabuse(train_path):
        is_dev = is_in_dev_split(dialogue[-1].tags["chat"], _CONVABUSE_DEV_SHARE)
        splits["dev" if is_dev else "train"].append(dialogue)
    return splits


def read_convabuse(path: Path) -> Iterator[Dialogue]:
    """Yield each message at `path` with its context, labelled and tagged by its annotators' majority."""
    for row in read_csv(path):
        abusive_votes = _count_votes(row, "is_abuse.-1", "is_abuse.-2", "is_abuse.-3")
        intellectual_votes = min(_count_votes(row, "intellectual"), _count_votes(row, "target.system"))
        tags = {"source": "convabuse", "chat": row["conv_id"]}
        if abusive_votes and intellectual_votes * 2 >= abusive_votes:
            tags["abuse"] = "intellectual"
        conversation_id = f"convabuse-{row['example_id'].removesuffix('.0')}"
        label = "abusive" if abusive_votes > _count_votes(row, "is_abuse.1", "is_abuse.0") else "not_abusive"
        yield [
            *(
                create_turn(conversation_id, column == "prev_user", row[column])
                for column in ("prev_agent", "prev_user", "agent")
                if row[column].strip("_ ")
            ),
            create_turn(conversation_id, True, row["user"], label=label, tags=tags),
        ]


def _count_votes(row: dict[str, str], *vote_columns: str) -> int:
    return sum(cell == "1" for column, cell in row.items() if column.partition("_")[2] in vote_columns)


def read_goemotions(path: Path) -> Iterator[Dialogue]:
    """Yield each comment in the file at `path`, with its own labels in the `emotions` tag.

    `label` only excludes emotions. A hostile comment is as often an insult as a complaint, so it has none.
    """
    for text, label_ids, comment_id in read_tsv(path):
        emotions = {GOEMOTIONS_LABELS[int(label_id)] for label_id in label_ids.split(",")}
        label = None
        if not emotions & _HOSTILE_EMOTIONS:
            label = "neutral|excited|satisfied" if emotions <= _POSITIVE_EMOTIONS else "not_abusive"
        tags = {"source": "goemotions", "emotions": " ".join(sorted(emotions))}
        yield [create_turn(comment_id, True, text.replace("[NAME]", "Sam"), label=label, tags=tags)]


def read_meld(path: Path) -> Iterator[Dialogue]:
    """Yield the scenes in the MELD file at `path`."""
    return _read_scenes(path, "meld", ["Dialogue_ID"], lambda speaker: [speaker])


def read_emorynlp(path: Path) -> Iterator[Dialogue]:
    """Yield the scenes in the EmoryNLP file at `path`."""
    return _read_scenes(path, "emorynlp", ["Season", "Episode", "Scene_ID"], ast.literal_eval)


def _read_scenes(
    path: Path, label_set: LabelSetName, id_columns: list[str], parse_speakers: Callable[[str], list[str]]
) -> Iterator[Dialogue]:
    """Yield each scene. Every turn is scored, so it is a user turn whose text starts with its speaker."""
    for scene_id, rows in groupby(read_csv(path), lambda row: [row[column] for column in id_columns]):
        yield [
            create_turn(
                "-".join([path.stem, *scene_id]),
                True,
                f"{parse_speakers(row['Speaker'])[0]}: {row['Utterance']}",
                label_set=label_set,
                label=row["Emotion"].lower(),
                tags={"source": label_set},
            )
            for row in rows
        ]


def read_uss(path: Path) -> Iterator[Dialogue]:
    """Yield the dialogues at `path`. A user turn's `uss_rating` tag is the median rating of its context."""
    for index, block in enumerate(path.read_text(encoding="utf-8").strip().split("\n\n")):
        dialogue = []
        for line in block.strip("\n").split("\n"):
            speaker, text, _, ratings, *_ = [*line.split("\t"), ""]
            if text != "OVERALL":
                tags = {"uss_rating": str(median(map(int, ratings.split(","))))} if ratings.strip() else {}
                dialogue.append(
                    create_turn(f"{path.stem.lower()}-{index}", speaker == "USER", text, tags=tags)
                )
        yield dialogue


def read_sgd(path: Path) -> Iterator[Dialogue]:
    """Yield the dialogues in the Schema-Guided Dialogue file at `path`, with a `domains` tag."""
    for entry in json.loads(path.read_bytes()):
        tags = {"source": "sgd", "domains": " ".join(entry["services"])}
        yield [
            create_turn(
                f"sgd-{entry['dialogue_id']}", turn["speaker"] == "USER", turn["utterance"], tags=tags
            )
            for turn in entry["turns"]
        ]


def read_taskmaster(path: Path) -> Iterator[Dialogue]:
    """Yield the dialogues in the Taskmaster file at `path`, with a `domains` tag."""
    for entry in json.loads(path.read_bytes()):
        tags = {"source": "taskmaster", "domains": entry["instruction_id"]}
        yield [
            create_turn(entry["conversation_id"], turn["speaker"].upper() == "USER", turn["text"], tags=tags)
            for turn in entry["utterances"]
        ]


def read_maia(path: Path, language: str) -> Iterator[Dialogue]:
    """Yield the chats of the MAIA file at `path` in `language`, `en` or `pt`.

    Customers wrote Portuguese and agents wrote English, so the other side is the machine translation.
    """
    for entry in json.loads(path.read_bytes()):
        dialogue = []
        for turn in entry["turns"]:
            is_user = turn["floor"] == "inbound"
            text = " ".join(turn["text_mt" if is_user == (language == "en") else "text_src"])
            fields: dict[str, Any] = {}
            if is_user and _MAIA_UPSET_EMOTIONS.intersection(turn["Emotion"]):
                fields = {"label": "dissatisfied|abusive", "rating": 9}
            elif is_user:
                fields = {"label": "not_dissatisfied|abusive", "rating": 0}
            tags = {"source": "maia", "language": language}
            dialogue.append(create_turn(entry["id"], is_user, text, tags=tags, **fields))
        yield dialogue
