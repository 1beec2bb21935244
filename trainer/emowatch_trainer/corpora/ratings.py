"""The project's model-labelled ratings of public corpora, which ship as hashes with no corpus text.

`ratings/NAME.tsv` has a header, then one line for each rated turn: its key, its dissatisfaction rating
(0 to 9), its label, and its flags separated by spaces.
"""

import csv
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, cast

from emowatch_trainer.corpora.schema import Dialogue
from emowatch_trainer.labels import Flag

RATINGS_DIRECTORY = Path(__file__).parents[1] / "ratings"

# The shipped keys depend on every one of these constants, so changing one invalidates them.
_EMAIL_MARKERS = ("@", "[email]")
_IGNORED_CHARACTERS = re.compile(r"\[(?:phone|card|iban)\]|[^\w!?]|[\d_]")
_MAX_TURN_CHARACTERS = 400  # the rated copies of long turns were truncated after this prefix
_KEY_BYTES = 8


class Rating(NamedTuple):
    """A turn's annotation: its dissatisfaction `rating` (0 to 9), its `label` and its `flags`."""

    rating: int
    label: str
    flags: tuple[Flag, ...] = ()


def normalize_text(text: str) -> str:
    """Return the letters, `!` and `?` of `text` in lower case, without email addresses and placeholders.

    The result is the same before and after numbers and email addresses are redacted.
    """
    words = unicodedata.normalize("NFKC", text).casefold().split()
    retained_text = " ".join(word for word in words if not any(marker in word for marker in _EMAIL_MARKERS))
    return _IGNORED_CHARACTERS.sub("", retained_text)[:_MAX_TURN_CHARACTERS]


def compute_key(normalized_text: str, normalized_context: str = "") -> str:
    """Return a turn's key from `normalized_text` and `normalized_context`, the joined preceding texts."""
    content = f"{normalized_context}\n{normalized_text[:_MAX_TURN_CHARACTERS]}"
    return hashlib.blake2b(content.encode(), digest_size=_KEY_BYTES).hexdigest()


def compute_keys(texts: Iterable[str]) -> Iterator[str]:
    """Yield a key for each of a dialogue's `texts`: a hash of that text and of all the preceding ones."""
    context = ""
    for text in map(normalize_text, texts):
        yield compute_key(text, context)
        context += text


def compute_user_keys(dialogue: Dialogue) -> dict[int, str]:
    """Return the key of each user turn in `dialogue`, by the turn's index."""
    keys = compute_keys(turn.text for turn in dialogue)
    return {index: key for index, key in enumerate(keys) if dialogue[index].speaker == "user"}


def load_ratings(name: str) -> dict[str, Rating]:
    """Return the shipped ratings of the corpus `name`, by key."""
    with (RATINGS_DIRECTORY / f"{name}.tsv").open(encoding="utf-8", newline="") as file:
        return {
            row["key"]: Rating(
                int(row["rating"]), row["label"], cast(tuple[Flag, ...], tuple(row["flags"].split()))
            )
            for row in csv.DictReader(file, delimiter="\t", restval="")
        }


def join_ratings(dialogue: Dialogue, ratings: Mapping[str, Rating]) -> tuple[Dialogue, set[str]]:
    """Return a copy of `dialogue` whose user turns have their `ratings`, and the keys that matched."""
    matches = {index: key for index, key in compute_user_keys(dialogue).items() if key in ratings}
    rated_turns = list(dialogue)
    for index, key in matches.items():
        rating, label, flags = ratings[key]
        tags = dialogue[index].tags | {"labels": "model-labelled"}
        rated_turns[index] = dialogue[index].model_copy(
            update={"rating": rating, "label": label, "gold_flags": list(flags), "tags": tags}
        )
    return rated_turns, set(matches.values())
