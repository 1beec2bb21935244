"""Augmentation by vote (§4.1, §5.1.1): an ensemble labels rare emotions in unlabelled dialogues."""

import re
from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor

from emowatch_trainer import lineage
from emowatch_trainer.corpora import catalogue
from emowatch_trainer.corpora.schema import Dialogue
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.labels import EMOWOZ_NAMES
from emowatch_trainer.runs import load_run_recipe
from emowatch_trainer.training.distillation import get_teacher_outputs

VOTED_CORPUS = "unlabelled/voted"

# The paper keeps the domains that EmoWOZ shares: hotels, restaurants and food orders, rides and travel.
_DOMAIN_NAMES = re.compile(r"(?i)hotel|restaurant|ridesharing|travel|pizza|coffee|food|uber")
_DOMAIN_WORDS = re.compile(
    r"(?i)\b(hotel|restaurant|table for|cab|taxi|uber|lyft|attraction|pizza|coffee|latte|mocha|espresso)s?\b"
)


def write_voted_corpus(
    run_directories: Sequence[Path],
    corpus_names: Sequence[str],
    corpora_directory: Path,
    *,
    emotions: Collection[str],
    threshold: float,
    max_per_emotion: int,
    any_domain: bool,
) -> list[Dialogue]:
    """Label the corpora `corpus_names` by a vote of the runs in `run_directories`, and return the result.

    The result is also written to `corpora_directory` as `VOTED_CORPUS`, with its lineage. `emotions`,
    `threshold` and `max_per_emotion` are as in `select_by_vote`. Only dialogues in EmoWOZ's domains are
    considered, unless `any_domain` is true.

    Raises:
        TrainerError: One of `emotions`, or the label set of a run, is not EmoWOZ's.
    """
    if unknown := set(emotions) - set(EMOWOZ_NAMES):
        raise TrainerError(f"unknown emotion {min(unknown)!r}: use some of {', '.join(EMOWOZ_NAMES)}")
    for run_directory in run_directories:
        if (label_set := load_run_recipe(run_directory).label_set) != "emowoz":
            raise TrainerError(f"{run_directory} can't vote: its label set is {label_set}, not emowoz")
    corpora = [catalogue.load_corpus(name, corpora_directory) for name in corpus_names]
    # Whole corpora are scored, before the domain filter, so that distillation reuses the cached outputs.
    probabilities = torch.stack(
        [
            torch.cat([get_teacher_outputs(run_directory, corpus, "probabilities") for corpus in corpora])
            for run_directory in run_directories
        ]
    )[..., : len(EMOWOZ_NAMES)]
    dialogues = [dialogue for corpus in corpora for dialogue in corpus]
    dialogue_mask = [any_domain or is_in_domain(dialogue) for dialogue in dialogues]
    turn_counts = torch.tensor([len(dialogue) for dialogue in dialogues])
    turn_mask = torch.tensor(dialogue_mask).repeat_interleave(turn_counts)
    selected = select_by_vote(
        list(compress(dialogues, dialogue_mask)),
        probabilities[:, turn_mask],
        emotions,
        threshold,
        max_per_emotion,
    )
    lineages = [lineage.get_corpus_lineage(name, corpora_directory) for name in corpus_names]
    lineages += [lineage.read_run_lineage(directory) for directory in run_directories]
    lineage.write_derived_corpus(
        catalogue.get_path(VOTED_CORPUS, corpora_directory), selected, lineage.Lineage.merge(lineages)
    )
    return selected


def is_in_domain(dialogue: Dialogue) -> bool:
    """Return whether `dialogue` is in a domain of EmoWOZ, by its `domains` tag or else by its text."""
    if domains := dialogue[0].tags.get("domains"):
        return bool(_DOMAIN_NAMES.search(domains))
    return any(_DOMAIN_WORDS.search(turn.text) for turn in dialogue)


def select_by_vote(
    dialogues: Sequence[Dialogue],
    probabilities: Tensor,
    emotions: Collection[str],
    threshold: float,
    max_per_emotion: int,
) -> list[Dialogue]:
    """Return the `dialogues` that have a selected turn, with those turns labelled, truncated after the last.

    `probabilities` has the shape models × turns × emotions. A user turn is selected for one of `emotions` if
    the fraction of models that vote for it is at least `threshold`. For each emotion, only the
    `max_per_emotion` turns with the highest confidence are kept.
    """
    is_user = torch.tensor([turn.speaker == "user" for dialogue in dialogues for turn in dialogue])
    labels_by_row: dict[int, str] = {}
    for emotion in emotions:
        emotion_index = EMOWOZ_NAMES.index(emotion)
        vote_counts = (probabilities.argmax(-1) == emotion_index).sum(0)
        rows = (is_user & (vote_counts.double() / len(probabilities) >= threshold)).nonzero()[:, 0]
        confidence = vote_counts[rows] + probabilities[:, rows, emotion_index].mean(0)
        top_rows = rows[confidence.argsort(descending=True, stable=True)[:max_per_emotion]]
        labels_by_row |= dict.fromkeys(top_rows.tolist(), emotion)

    selected = []
    first_row = 0
    for dialogue in dialogues:
        labels = [labels_by_row.get(first_row + index) for index in range(len(dialogue))]
        first_row += len(dialogue)
        while labels and labels[-1] is None:
            labels.pop()
        if labels:
            selected.append(
                [
                    turn.model_copy(update={"label": label, "tags": turn.tags | {"labels": "model-labelled"}})
                    for turn, label in zip(dialogue, labels, strict=False)
                ]
            )
    return selected
