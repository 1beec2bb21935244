"""Readers for the corpora of unlabelled text in several languages. Each turn has a `language` tag."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from emowatch_trainer.corpora.records import (
    Splits,
    create_turn,
    read_csv,
    read_tsv,
    sample_dialogues,
    split_dialogues,
)
from emowatch_trainer.corpora.schema import Dialogue

_TATOEBA_PAIRS_PER_LANGUAGE = 8000
_XED_LINES_PER_LANGUAGE = 6000
_BRIGHTER_DEV_SHARE = 0.3
BRIGHTER_LANGUAGES = {"eng": "en", "deu": "de", "esp": "es", "ptbr": "pt", "ptmz": "pt"}


def _create_dialogue(conversation_id: str, text: str, **tags: str) -> Dialogue:
    return [create_turn(conversation_id, True, text, tags=tags)]


def read_tatoeba(paths: Mapping[str, Path]) -> Splits:
    """Return a sample of the sentence pairs in `paths`, which are keyed by the language paired with English.

    Each side of a pair becomes a conversation of its own. A sentence is kept once.
    """
    dialogues_by_text: dict[str, Dialogue] = {}
    for language, path in paths.items():
        for pair in sample_dialogues(_read_tatoeba_pairs(path, language), _TATOEBA_PAIRS_PER_LANGUAGE):
            for turn in pair:
                dialogues_by_text.setdefault(turn.text, [turn])
    return {"train": list(dialogues_by_text.values())}


def _read_tatoeba_pairs(path: Path, language: str) -> Iterator[Dialogue]:
    for index, (first_code, _, first_text, second_text) in enumerate(read_tsv(path)):
        english_text, text = (first_text, second_text) if first_code == "eng" else (second_text, first_text)
        conversation_id = f"tatoeba-{language}:{index}"
        yield [
            *_create_dialogue(conversation_id, text, source="tatoeba", language=language),
            *_create_dialogue(f"{conversation_id}-en", english_text, source="tatoeba", language="en"),
        ]


def read_xed(paths: Mapping[str, Path]) -> Splits:
    """Return a sample of the subtitle lines in `paths`, which are keyed by language."""
    dialogues = []
    for language, path in paths.items():
        lines = (
            _create_dialogue(f"xed-{language}:{index}", text, source="xed", language=language)
            for index, (text, *_) in enumerate(read_tsv(path))
            if text.strip()
        )
        dialogues += sample_dialogues(lines, _XED_LINES_PER_LANGUAGE)
    return {"train": dialogues}


def read_brighter(paths: list[Path]) -> Splits:
    """Return the texts in `paths`, each named by its language code. The `emotions` tag has their labels."""
    dialogues = []
    for path in paths:
        for row in read_csv(path):
            conversation_id, text = row.pop("id"), row.pop("text")
            emotions = " ".join(sorted(name.lower() for name, value in row.items() if value == "1"))
            tags = {"language": BRIGHTER_LANGUAGES[path.stem], "emotions": emotions or "neutral"}
            dialogues.append(_create_dialogue(conversation_id, text, source="brighter", **tags))
    return split_dialogues(dialogues, _BRIGHTER_DEV_SHARE)
