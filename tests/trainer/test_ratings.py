"""The keys of the shipped ratings, their join with a corpus, and the cleaning that follows it."""

import re

import pytest
from typer.testing import CliRunner

from emowatch_trainer.cli import app
from emowatch_trainer.corpora import catalogue, cleaning, ratings, schema
from emowatch_trainer.corpora.records import create_turn
from emowatch_trainer.corpora.support import SupportOptions, prepare_support_corpus

RATED_CORPORA = [name for name, corpus in catalogue.PUBLIC_CORPORA.items() if corpus.support_options]


def compute_last_key(*texts):
    return list(ratings.compute_keys(texts))[-1]


def create_dialogue(conversation_id, *texts):
    """Return a dialogue whose speakers alternate, the user first."""
    return [create_turn(conversation_id, index % 2 == 0, text) for index, text in enumerate(texts)]


def list_turns(corpus):
    return [turn for split in corpus.splits.values() for dialogue in split for turn in dialogue]


@pytest.fixture
def write_ratings(tmp_path, monkeypatch):
    def write_ratings_file(name, fields_by_texts):
        lines = [f"{compute_last_key(*texts)}\t{fields}\n" for texts, fields in fields_by_texts.items()]
        (tmp_path / f"{name}.tsv").write_text("key\trating\tlabel\tflags\n" + "".join(lines))

    monkeypatch.setattr(ratings, "RATINGS_DIRECTORY", tmp_path)
    return write_ratings_file


def test_key_function_matches_the_shipped_ratings():
    assert compute_last_key("Hello, how can I help?", "Third time I'm asking!") == "b41264aa6b464924"


@pytest.mark.parametrize(
    ("published", "copy"),
    [
        ("Still  broken.\n", "still broken"),
        ("Call (555) 010-4477 now", "Call [phone] now"),
        ("Mail:ann.lee@example.com, please", "Mail:[email], please"),
        ("long " * 300, "long " * 120),
    ],
)
def test_key_ignores_white_space_case_redaction_and_truncation(published, copy):
    assert compute_last_key(published, published) == compute_last_key(copy, copy)


def test_key_depends_on_the_preceding_turns_and_on_emphasis():
    dialogues = [("Refunded.", "ok"), ("No refund.", "ok"), ("No refund.", "ok?!"), ("ok",)]
    assert len({compute_last_key(*texts) for texts in dialogues}) == len(dialogues)


@pytest.mark.parametrize("name", RATED_CORPORA)
def test_shipped_ratings_are_valid_and_hold_no_text(name):
    shipped_ratings = ratings.load_ratings(name)
    assert len(shipped_ratings) > 2000
    assert all(re.fullmatch(r"[0-9a-f]{16}", key) for key in shipped_ratings)
    for rating, label, flags in set(shipped_ratings.values()):
        create_turn("c", True, "", rating=rating, label=label, gold_flags=flags)
        assert label != ("neutral" if rating >= 5 else "dissatisfied")


def test_data_joins_the_ratings_before_cleaning_and_prints_the_match_count(write_ratings, tmp_path):
    texts = ["no sound", "ann: reboot", "bo: I did, get me a human", "ann: wait", "fine"]
    write_ratings(
        "ubuntu-irc",
        {
            tuple(texts[:1]): "2\tneutral",
            tuple(texts[:3]): "7\tdissatisfied\twants_human",
            ("x",): "0\tneutral",
        },
    )
    schema.write_corpus(tmp_path / "ubuntu-irc/all.jsonl", [create_dialogue("chat", *texts)])
    arguments = ["data", "ubuntu-irc", "--data", str(tmp_path), "--corpora", str(tmp_path / "corpora")]
    assert "matched 2 of 3 shipped ratings" in CliRunner().invoke(app, arguments).stdout
    (dialogue,) = catalogue.load_corpus("ubuntu-irc/train", tmp_path / "corpora")
    assert [(turn.text, turn.rating, turn.label, turn.gold_flags) for turn in dialogue[::2]] == [
        ("no sound", 2, "neutral", []),
        ("I did, get me a human", 7, "dissatisfied", ["wants_human"]),
        ("fine", None, None, None),
    ]
    assert dialogue[0].tags == {"source": "ubuntu-irc", "labels": "model-labelled"}
    assert dialogue[-1].tags == {"source": "ubuntu-irc"}


def test_sample_keeps_every_rated_conversation_and_ignores_input_order(write_ratings):
    write_ratings("chats", {("hi",): "0\tneutral", ("hi", "yes?", "late again"): "6\tdissatisfied"})
    dialogues = [create_dialogue(f"c{index}", "hi", "yes?", f"order {index}") for index in range(50)]
    dialogues.append(create_dialogue("rated", "hi", "yes?", "late again"))
    corpus = prepare_support_corpus("chats", dialogues, SupportOptions(max_unrated=5))
    conversation_ids = {turn.conversation_id for turn in list_turns(corpus)}
    assert len(conversation_ids) == 6
    assert "rated" in conversation_ids
    assert corpus == prepare_support_corpus("chats", dialogues[::-1], SupportOptions(max_unrated=5))


def test_comments_of_a_thread_stay_in_one_split(write_ratings):
    write_ratings("github-incivility", {})
    threads = [[create_turn(f"t{index}", True, f"{index} {n}") for n in range(3)] for index in range(100)]
    options = catalogue.PUBLIC_CORPORA["github-incivility"].support_options
    splits = prepare_support_corpus("github-incivility", threads, options).splits
    train, dev = ({turn.text.split()[0] for (turn,) in splits[split]} for split in ("train", "dev"))
    assert dev
    assert len(train) + len(dev) == 100


def test_cfpb_finds_each_rated_excerpt_once_and_samples_one_from_another_complaint(write_ratings):
    write_ratings("cfpb", {("I called XXXX twice. Nobody answered!",): "6\tdissatisfied"})
    unrated = ["The loan was sold in the spring.", "The new servicer raised the rate."]
    complaints = [
        create_dialogue("a", "I paid. I called XXXX twice.\nNobody answered! Please help."),
        create_dialogue("b", "I called XXXX twice. Nobody answered!"),
        create_dialogue("c", " ".join(unrated)),
    ]
    corpus = prepare_support_corpus("cfpb", complaints, catalogue.PUBLIC_CORPORA["cfpb"].support_options)
    rated, sampled = sorted(list_turns(corpus), key=lambda turn: turn.conversation_id)
    assert re.fullmatch(r"I called [A-Z][a-z]+ twice\. Nobody answered!", rated.text)
    assert (rated.rating, sampled.rating) == (6, None)
    assert sampled.text in [*unrated, " ".join(unrated)]


@pytest.mark.parametrize(
    ("clean", "text", "pattern"),
    [
        (cleaning.clean_cfpb, "On XX/XX/2021 I paid {$5.00}", r"On \d\d/\d\d/2021 I paid \$5\.00"),
        (cleaning.clean_cfpb, "XXXX XXXX, account # XXXX ( XXXX ) is old", r"account # \d+ is old"),
        (cleaning.clean_cfpb, "My BankXXXX XXXX loan", "My Bank loan"),
        (cleaning.clean_rsics, "Hi -----, is cname-- on ###?", r"Hi, is [A-Z][a-z]+ on \d{3}\?"),
        (cleaning.clean_irc, "ann_2: try this: ls", "try this: ls"),
        (cleaning.clean_irc, "error: no such file", "error: no such file"),
        (cleaning.clean_markdown, "> You said\nIt fails:\n```\n> x\n```\nWhy?", r"It fails: Why\?"),
    ],
)
def test_cleaning_removes_the_marks_of_a_corpus_reproducibly(clean, text, pattern):
    assert re.fullmatch(pattern, clean(text))
    assert clean(text) == clean(text)
