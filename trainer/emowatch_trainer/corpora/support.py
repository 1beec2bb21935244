"""Preparation of the support corpora: segmentation, the join with the ratings, sampling and cleaning."""

import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from emowatch_trainer.corpora.ratings import (
    compute_key,
    compute_user_keys,
    join_ratings,
    load_ratings,
    normalize_text,
)
from emowatch_trainer.corpora.records import Splits, hash_dialogue_id, sample_dialogues
from emowatch_trainer.corpora.schema import Dialogue, is_in_dev_split

_DEV_SHARE = 0.06
_MIN_RATED_TURNS = 3  # many conversations share the first turns of a rated one
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s+")
_MAX_EXCERPT_SENTENCES = 3
_EXCERPT_LENGTHS = range(26, 401)
_SEGMENT_SEPARATOR = "/"

Segmenter = Callable[[Iterable[Dialogue], Collection[str]], Iterable[Dialogue]]
"""Takes a corpus's dialogues and the keys of its ratings, and returns the units that were rated."""


@dataclass(frozen=True)
class SupportOptions:
    """The options with which `prepare_support_corpus` segments, samples and cleans a corpus."""

    max_unrated: int = 20_000
    """The size of the seeded sample of conversations that are not rated."""
    clean: Callable[[str], str] = str.strip
    """The function that is applied to each turn's text after the join."""
    segment: Segmenter | None = None


@dataclass(frozen=True)
class SupportCorpus:
    """The `splits` of a prepared support corpus, which has `rating_count` shipped ratings."""

    splits: Splits
    matched_count: int
    """The number of shipped ratings whose key matches a turn."""
    rating_count: int


def prepare_support_corpus(
    name: str, dialogues: Iterable[Dialogue], options: SupportOptions
) -> SupportCorpus:
    """Return the `train` and `dev` splits of the corpus `name`, with its shipped ratings joined.

    Every rated conversation of `dialogues` is kept, and `options.max_unrated` of the others. An exact
    duplicate of an earlier conversation is dropped, so that it can't be in both splits.
    """
    ratings = load_ratings(name)
    rated_dialogues: list[Dialogue] = []
    seen_texts: set[int] = set()

    def filter_unrated() -> Iterator[Dialogue]:
        for dialogue in options.segment(dialogues, ratings) if options.segment else dialogues:
            keys = list(compute_user_keys(dialogue).values())
            text_hash = hash(tuple(turn.text for turn in dialogue))
            if not keys or text_hash in seen_texts:
                continue
            seen_texts.add(text_hash)
            if sum(key in ratings for key in keys) >= min(len(keys), _MIN_RATED_TURNS):
                rated_dialogues.append(dialogue)
            else:
                yield dialogue

    unrated_dialogues = sample_dialogues(filter_unrated(), options.max_unrated)
    splits: Splits = {"train": [], "dev": []}
    matched_keys: set[str] = set()
    for dialogue in sorted(rated_dialogues + unrated_dialogues, key=hash_dialogue_id):
        rated_turns, keys = join_ratings(dialogue, ratings)
        matched_keys |= keys
        cleaned_turns = [
            turn.model_copy(update={"text": text, "tags": {"source": name} | turn.tags})
            for turn in rated_turns
            if (text := options.clean(turn.text))
        ]
        if cleaned_turns:
            source_id = dialogue[0].conversation_id.partition(_SEGMENT_SEPARATOR)[0]
            splits["dev" if is_in_dev_split(source_id, _DEV_SHARE) else "train"].append(cleaned_turns)
    return SupportCorpus(splits, len(matched_keys), len(ratings))


def split_comments(threads: Iterable[Dialogue], _keys: Collection[str]) -> Iterator[Dialogue]:
    """Yield each comment of `threads` as a conversation of one turn."""
    for thread in threads:
        for index, turn in enumerate(thread):
            conversation_id = f"{turn.conversation_id}{_SEGMENT_SEPARATOR}{index}"
            yield [turn.model_copy(update={"conversation_id": conversation_id})]


def extract_excerpts(complaints: Iterable[Dialogue], keys: Collection[str]) -> Iterator[Dialogue]:
    """Yield excerpts of one to three consecutive sentences of `complaints`.

    An excerpt whose key is in `keys` is yielded once. A complaint that has none gives one seeded excerpt.
    """
    yielded_keys: set[str] = set()
    for turn, *_ in complaints:
        sentences = _SENTENCE_BOUNDARY.split(turn.text.strip())
        normalized = [normalize_text(sentence) for sentence in sentences]
        excerpts = [
            (compute_key("".join(normalized[start:end])), " ".join(sentences[start:end]))
            for start in range(len(sentences))
            for end in range(start + 1, min(start + _MAX_EXCERPT_SENTENCES, len(sentences)) + 1)
        ]
        rated_excerpts = {key: text for key, text in excerpts if key in keys}
        selected_texts = [text for key, text in rated_excerpts.items() if key not in yielded_keys]
        yielded_keys |= rated_excerpts.keys()
        if not rated_excerpts and (
            candidates := [text for _, text in excerpts if len(text) in _EXCERPT_LENGTHS]
        ):
            selected_texts = [random.Random(turn.conversation_id).choice(candidates)]
        for index, text in enumerate(selected_texts):
            conversation_id = turn.conversation_id + (f"{_SEGMENT_SEPARATOR}{index}" if index else "")
            yield [turn.model_copy(update={"conversation_id": conversation_id, "text": text})]
