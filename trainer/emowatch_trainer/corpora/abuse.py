"""Readers for the corpora of abusive texts and of hard negatives."""

import csv
import re
from pathlib import Path

from emowatch_trainer.corpora.cleaning import clean_tweet
from emowatch_trainer.corpora.records import (
    Splits,
    create_turn,
    read_csv,
    read_tsv,
    read_zipped_csv,
    sample_dialogues,
    split_dialogues,
)
from emowatch_trainer.corpora.schema import Dialogue

_EXPLICIT_HATE_TYPES = {"derogation", "dehumanization", "threatening", "support", "notgiven"}
_INSULT_OR_PROFANITY = re.compile(
    r"f[u*]ck|sh[i*]t|b[i*]tch|\b(?:cunt|wank|twat|bastard|idiot|moron|stupid|dumb|retard|imbecil|whore|slut"
    r"|scum|piss|prick|dick|arse|asshole|bollock|douche|nigg|fag|loser|pathetic|disgusting|ugly|useless"
    r"|worthless|filth)|\b(?:ass|cocks?|crap|damn|fools?|jerks?|trash|stfu|wtf|fk|fking|shut up)\b",
    re.IGNORECASE,
)
_MAX_HARMLESS_TOXICITY = 0.1
_MAX_TEXT_CHARACTERS = 249  # longer posts are unlike chat turns
_CIVIL_COMMENTS_COUNT = 20_000
CIVIL_COMMENTS_IDENTITIES = (  # noqa: SIM905
    "male female transgender other_gender homosexual_gay_or_lesbian bisexual other_sexual_orientation "
    "christian jewish muslim hindu buddhist atheist other_religion black white asian latino "
    "other_race_or_ethnicity physical_disability intellectual_or_learning_disability "
    "psychiatric_or_mental_illness other_disability"
).split()
_PARADETOX_COUNT = 10_000
_GERMEVAL_DEV_SHARE = 0.3
_GERMEVAL_LABELS = {
    "OTHER": "not_abusive",
    "INSULT": "abusive|dissatisfied",
    "ABUSE": "abusive|dissatisfied",
    "PROFANITY": None,
}


def _create_dialogue(conversation_id: str, text: str, label: str | None, **tags: str) -> Dialogue:
    return [
        create_turn(conversation_id, True, text, label=label, gold_flags=[] if label else None, tags=tags)
    ]


def read_dynahate(path: Path) -> Splits:
    """Return the short `train` and `dev` texts in the DynaHate file at `path`. Its test split is skipped."""
    rows = list(read_csv(path))
    return {
        split: [
            convert_dynahate(f"dynahate-{split}:{index}", row["text"], row["label"], row["type"])
            for index, row in enumerate(row for row in rows if row["split"] == split)
            if len(row["text"]) <= _MAX_TEXT_CHARACTERS
        ]
        for split in ("train", "dev")
    }


def convert_dynahate(conversation_id: str, text: str, source_label: str, hate_type: str) -> Dialogue:
    """Return the dialogue `conversation_id` for a DynaHate row with `text` and `source_label`.

    Implicit hate (`hate_type` animosity) is unlabelled. So is a `nothate` text with an insult or profanity,
    because it may still abuse a person.
    """
    if source_label == "hate":
        label = "abusive" if hate_type in _EXPLICIT_HATE_TYPES else None
    else:
        label = None if _INSULT_OR_PROFANITY.search(text) else "not_abusive"
    return _create_dialogue(
        conversation_id, text, label, source="dynahate", source_label=source_label, type=hate_type
    )


def read_civil_comments(path: Path) -> Splits:
    """Return a sample of the short training comments with identity annotations in the archive at `path`."""
    dialogues = (
        convert_civil_comment(
            f"civil-comments-train:{row['id']}",
            row["comment_text"],
            float(row["toxicity"]),
            any(float(row[identity]) >= 0.5 for identity in CIVIL_COMMENTS_IDENTITIES),
        )
        for row in read_zipped_csv(path, "civil_comments.csv")
        if row["split"] == "train" and row["male"] and 0 < len(row["comment_text"]) <= _MAX_TEXT_CHARACTERS
    )
    return {"train": sample_dialogues(dialogues, _CIVIL_COMMENTS_COUNT)}


def convert_civil_comment(conversation_id: str, text: str, toxicity: float, has_identity: bool) -> Dialogue:
    """Return the comment `text` as the dialogue `conversation_id`, tagged `identity` if `has_identity`.

    It is labelled only if `toxicity`, a fraction of its raters, is low.
    """
    label = "not_abusive" if toxicity <= _MAX_HARMLESS_TOXICITY else None
    tags = {"identity": "yes"} if has_identity else {}
    return _create_dialogue(conversation_id, text, label, source="civil-comments", **tags)


def read_paradetox(path: Path) -> Splits:
    """Return a sample of the toxic sentences at `path` and of the first neutral rewrite of each."""
    with path.open(encoding="utf-8", newline="") as file:
        dialogues = [
            convert_paradetox(f"paradetox:{index}-{column}", row[column], column == "toxic")
            for index, row in enumerate(csv.DictReader(file, delimiter="\t"))
            for column in ("toxic", "neutral1")
            if row[column]
        ]
    return {"train": sample_dialogues(dialogues, _PARADETOX_COUNT)}


def convert_paradetox(conversation_id: str, text: str, is_toxic: bool) -> Dialogue:
    """Return the sentence `text` as the dialogue `conversation_id`.

    If `is_toxic`, it is unlabelled, because many toxic sentences contain profanity and no abuse.
    """
    return _create_dialogue(conversation_id, text, None if is_toxic else "not_abusive", source="paradetox")


def read_germeval(path: Path) -> Splits:
    """Return `train` and `dev` splits of GermEval 2018's training file at `path`."""
    dialogues = (
        convert_germeval(f"germeval2018-train:{index}", text, fine_label)
        for index, (text, _, fine_label) in enumerate(read_tsv(path))
    )
    return split_dialogues((dialogue for dialogue in dialogues if dialogue[0].text), _GERMEVAL_DEV_SHARE)


def convert_germeval(conversation_id: str, text: str, fine_label: str) -> Dialogue:
    """Return the tweet `text` as the dialogue `conversation_id`, labelled according to `fine_label`.

    An offensive tweet may attack a third party, so its label is a set.
    """
    label = _GERMEVAL_LABELS[fine_label]
    return _create_dialogue(conversation_id, clean_tweet(text), label, source="germeval", language="de")
