"""The recipe keys that transform or restrict the training data."""

import pytest

from emowatch_trainer.corpora import schema
from emowatch_trainer.data.epoch_sampler import EpochSampler
from emowatch_trainer.data.examples import tokenize_text
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.recipe import Recipe
from emowatch_trainer.runs import build_chunker
from tests.trainer.toy_project import build_tokenizer

CHUNKER = build_chunker(build_tokenizer(), 16)


def make_turn(text, speaker="user", **fields):
    return schema.CorpusTurn(conversation_id="c", speaker=speaker, text=text, **fields)


@pytest.fixture
def sample_sequences(tmp_path, monkeypatch):
    """A function that returns the example lists of one epoch over a corpus of one dialogue."""
    monkeypatch.setattr("emowatch_trainer.data.epoch_sampler._EMPTY_SYSTEM_TURN_FRACTION", 0)

    def sample_sequences(dialogue, data_fields, **recipe_fields):
        schema.write_corpus(tmp_path / "toy/train.jsonl.gz", [dialogue])
        recipe = Recipe(name="r", data={"toy": {"corpus": "toy/train", **data_fields}}, **recipe_fields)
        return [sequence.examples for sequence in EpochSampler(recipe, tmp_path, CHUNKER).sample_epoch(0)]

    return sample_sequences


def test_merge_joins_consecutive_turns_with_the_highest_rating_and_all_flags(sample_sequences):
    dialogue = [
        make_turn("we cannot", "system"),
        make_turn("sorry", "system"),
        make_turn("hi", label="neutral", rating=1, gold_flags=["wants_human"]),
        make_turn("wrong again", label="dissatisfied", rating=7, gold_flags=[]),
        make_turn("thanks", label="neutral", rating=2, gold_flags=["cancellation"]),
        make_turn("here you are", "system"),
    ]
    (examples,) = sample_sequences(dialogue, {"merge": 1})
    expected_texts = ["we cannot sorry", "hi wrong again thanks", "here you are"]
    assert [example.ids for example in examples] == [tokenize_text(text, CHUNKER) for text in expected_texts]
    merged_turn = examples[1].turn
    assert (merged_turn.label, merged_turn.rating) == ("dissatisfied", 7)
    assert merged_turn.gold_flags == ["cancellation", "wants_human"]
    assert len(sample_sequences(dialogue, {"merge": 0})[0]) == len(dialogue)


@pytest.mark.parametrize(
    ("second_rating", "max_tokens", "expected_count"), [(5, 9, 1), (5, 8, 2), (None, 9, 2)]
)
def test_merge_needs_two_ratings_and_respects_max_tokens(
    sample_sequences, second_rating, max_tokens, expected_count
):
    dialogue = [
        make_turn("a room on monday", label="neutral", rating=0),
        make_turn("that is wrong", label="dissatisfied", rating=second_rating),
    ]
    (examples,) = sample_sequences(dialogue, {"merge": 1}, model={"max_tokens": max_tokens})
    assert len(examples) == expected_count


def test_as_agent_converts_user_turns_to_unlabelled_system_turns_and_flags_abuse(sample_sequences):
    dialogue = [make_turn("you fool", label="abusive", rating=8), make_turn("thanks", label="satisfied")]
    (examples,) = sample_sequences(dialogue, {"as_agent": True})
    turns = [example.turn for example in examples]
    assert [(turn.speaker, turn.label, turn.rating) for turn in turns] == [("system", None, None)] * 2
    assert [turn.gold_flags for turn in turns] == [["agent_abuse"], []]
    assert [example.ids for example in examples] == [tokenize_text(turn.text, CHUNKER) for turn in dialogue]


@pytest.mark.parametrize(
    ("max_turns", "expected"), [(2, ["01", "23", "4"]), (5, ["01234"]), (None, ["01234"])]
)
def test_max_dialogue_turns_splits_a_dialogue_without_losing_turns(sample_sequences, max_turns, expected):
    dialogue = [make_turn(str(index), label="neutral") for index in range(5)]
    sequences = sample_sequences(dialogue, {}, training={"max_dialogue_turns": max_turns})
    assert sorted("".join(example.turn.text for example in examples) for examples in sequences) == expected


@pytest.mark.parametrize("corpus_name", ["maia/en", "uss/redial"])
def test_training_on_an_evaluation_only_corpus_is_rejected(toy, corpus_name):
    with pytest.raises(TrainerError, match=f"{corpus_name} is for evaluation only"):
        toy.train_run("evaluation-only", f'data.extra.corpus="{corpus_name}"')
