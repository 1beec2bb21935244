"""Reads the corpus `written`, which a language model wrote, translated and labelled for this project.

Its files are `written/PART-NAME.txt`. A name that starts with a language code gives the tag `language`;
other files are in English. A line is `LABEL[/RATING][+FLAG...]: text`, where the label is `system` or an
emotion. A line without a rating has rating 0, unless its label allows `dissatisfied`.

| part | contents |
|---|---|
| `dialogues`, `chats` | dialogues, separated by blank lines: mostly with bots, and with human agents |
| `translations` | dialogues and turns of ABCD, Banking77, CFPB, DynaSent and ConvAbuse's training part |
| `turns`, `emotions`, `abuse`, `flags` | single turns, each kind beside look-alikes that lack it |
| `stories` | the calm narrative that fills long messages |
| `identity` | frames for counterfactual pairs; `groups-LANGUAGE.txt` holds the terms that fill them |
| `booking` | turns to a booking service, labelled as EmoWOZ would: rude rebukes are `abusive` |
| `dev` | single turns that were written apart from the rest, and are never trained on |
"""

import re
from collections.abc import Iterator
from importlib.resources import files
from random import Random

from emowatch_trainer.corpora.schema import CorpusTurn, Dialogue
from emowatch_trainer.errors import TrainerError

ORIGINAL_CORPORA = {
    "written/translations": (
        "abcd/train",
        "banking77/train",
        "cfpb/train",
        "dynasent/train",
        "convabuse/train",
    )
}
"""The public corpora from which a part is derived. Their credits and licences apply to it."""

_DIRECTORY = files("emowatch_trainer") / "written"
_DIALOGUE_PARTS = ("dialogues", "chats", "translations")
_PARTS = (*_DIALOGUE_PARTS, "turns", "emotions", "abuse", "flags", "stories", "identity", "booking", "dev")
_LANGUAGE_PATTERN = re.compile(r"\w+-([a-z]{2})\b")
_GROUPS_PER_FRAME = 16


def load_part(part: str) -> list[Dialogue]:
    """Return the dialogues of `written/part`.

    Raises:
        TrainerError: There is no such `part`.
    """
    if part not in _PARTS:
        raise TrainerError(f"there is no corpus written/{part}: its parts are {', '.join(_PARTS)}")
    dialogues = []
    for file_name in sorted(file.name for file in _DIRECTORY.iterdir() if file.name.startswith(f"{part}-")):
        name = file_name.removesuffix(".txt")
        language = match[1] if (match := _LANGUAGE_PATTERN.match(name)) else "en"
        tags = {"source": "written", "labels": "model-labelled", "language": language}
        if part == "dev":
            tags["kind"] = name.removeprefix("dev-")
        blocks = _read_file(file_name).split("\n\n" if part in _DIALOGUE_PARTS else "\n")
        if part == "identity":
            blocks = list(_fill_identity_frames(blocks, language))
        dialogues += [
            [_parse_turn(f"{name}-{number}", line, tags) for line in block.splitlines()]
            for number, block in enumerate(blocks, 1)
        ]
    return dialogues


def _read_file(file_name: str) -> str:
    return (_DIRECTORY / file_name).read_text(encoding="utf-8").strip()


def _fill_identity_frames(frames: list[str], language: str) -> Iterator[str]:
    """Yield each of `frames` with several groups, so that the label is independent of the group."""
    groups = [line.split("|") for line in _read_file(f"groups-{language}.txt").splitlines()]
    random = Random(language)
    for frame in frames:
        for masculine, feminine, plural in random.sample(groups, _GROUPS_PER_FRAME):
            yield frame.format(m=masculine, f=feminine, pl=plural)


def _parse_turn(conversation_id: str, line: str, tags: dict[str, str]) -> CorpusTurn:
    prefix, text = line.split(":", 1)
    label_and_rating, *flags = prefix.split("+")
    label, _, rating = label_and_rating.partition("/")
    fields: dict[str, object] = {"speaker": "system"}
    if label != "system":
        default_rating = None if label in ("dissatisfied", "not_abusive") else 0
        fields = {"speaker": "user", "label": label, "rating": int(rating) if rating else default_rating}
    return CorpusTurn.model_validate(
        fields | {"conversation_id": conversation_id, "text": text.strip(), "tags": tags, "gold_flags": flags}
    )
