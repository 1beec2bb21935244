"""Merging annotated files, and splitting them by conversation."""

from collections import Counter
from itertools import count

from emowatch.redact import redact_field
from emowatch_trainer.corpora.conversation_ids import get_conversation_id, sanitize_conversation_id
from emowatch_trainer.corpora.splits import build_evaluation_set, count_annotated_turns, split_holdout
from tests.trainer.annotated_turns import make_sampled_turn


def list_turns(split):
    return [turn for dialogues in split for dialogue in dialogues for turn in dialogue]


def test_conversation_in_several_files_is_in_one_split():
    ids = [f"customer{number}@example.com" for number in range(59)]
    # The last id has a digest that matches the phone number pattern.
    candidates = (f"c{number}@example.com" for number in count())
    ids.append(
        next(id for id in candidates if "[" in redact_field("conversation_id", sanitize_conversation_id(id)))
    )
    sheet = [[make_sampled_turn(sanitize_conversation_id(id), "neutral")] for id in ids]
    corrections = [
        [make_sampled_turn(f"{id}#2", "abusive", text="no", tags={"picked": "corrected", "conversation": id})]
        for id in ids
    ]
    split = split_holdout([sheet, corrections])
    train_ids, held_out_ids = (set(map(get_conversation_id, dialogues)) for dialogues in split)
    assert (train_ids & held_out_ids, len(train_ids | held_out_ids)) == (set(), 60)
    # Otherwise evaluation could not recognize the conversations that a model was trained on.
    assert train_ids | held_out_ids == set(map(get_conversation_id, corrections))
    assert build_evaluation_set(split.held_out).excluded_counts == {"corrected": len(held_out_ids)}


def test_turn_in_several_files_counts_once_with_last_label():
    def make_corpus(labels, picked, text):
        return [[make_sampled_turn(number, label, picked, text) for label in labels] for number in range(40)]

    sheet = make_corpus(["neutral", "neutral"], "random", "no,  [email]")
    corrections = make_corpus([None, "abusive"], "corrected", "no, ann@example.com")
    turns = list_turns(split_holdout([sheet, sheet, corrections]))
    counts = Counter((turn.label, turn.tags.get("picked")) for turn in turns)
    assert counts == {("neutral", "random"): 40, ("abusive", "random"): 40, (None, None): 40}


def test_label_and_flags_of_one_turn_are_merged_across_files():
    sheet = [[make_sampled_turn(number, "fearful")] for number in range(40)]
    corrections = [
        [make_sampled_turn(number, None, "corrected", gold_flags=["self_harm"])] for number in range(40)
    ]
    for corpora in ([sheet, corrections], [corrections, sheet]):
        turns = list_turns(split_holdout(corpora))
        assert [(turn.label, turn.gold_flags) for turn in turns] == [("fearful", ["self_harm"])] * 40


def test_corrected_system_turn_is_counted_and_held_out_like_a_label():
    def make_corrections(**fields):
        return [[make_sampled_turn(number, picked="corrected", **fields)] for number in range(40)]

    flag_split = split_holdout([make_corrections(label=None, speaker="system", gold_flags=["agent_abuse"])])
    label_split = split_holdout([make_corrections(label="abusive")])
    assert list(map(count_annotated_turns, flag_split)) == list(map(count_annotated_turns, label_split))
    evaluation_set = build_evaluation_set(flag_split.held_out)
    assert evaluation_set.excluded_counts == {"corrected": len(flag_split.held_out)}
    assert count_annotated_turns(evaluation_set.dialogues) == 0
