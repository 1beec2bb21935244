"""Selection of pseudo-labelled turns by an ensemble's vote."""

import torch

from emowatch_trainer.corpora.schema import CorpusTurn
from emowatch_trainer.training.pseudo_labels import is_in_domain, select_by_vote


def make_turn(text="", speaker="user", **fields):
    return CorpusTurn(conversation_id="c", speaker=speaker, text=text, **fields)


def test_vote_selects_the_most_confident_user_turns_that_reach_the_threshold():
    dialogues = [[make_turn(speaker="system"), make_turn(str(index)), make_turn()] for index in range(4)]
    probabilities = torch.zeros(10, 12, 7)
    probabilities[:, :, 0] = 0.5
    probabilities[:, 0, 1] = 1  # Every model votes for this system turn.
    for index, vote_count in enumerate([7, 6, 10, 8]):
        probabilities[:vote_count, 3 * index + 1, 1] = 1

    def select_turns(max_per_emotion):
        selected = select_by_vote(dialogues, probabilities, ["fearful"], 0.7, max_per_emotion)
        return [[(turn.text, turn.label) for turn in dialogue[1:]] for dialogue in selected]

    assert select_turns(1000) == [[("0", "fearful")], [("2", "fearful")], [("3", "fearful")]]
    assert select_turns(2) == [[("2", "fearful")], [("3", "fearful")]]
    assert select_by_vote(dialogues, probabilities, ["excited"], 0.7, 1000) == []


def test_domain_filter_uses_the_domains_tag_or_else_the_text():
    assert is_in_domain([make_turn(tags={"domains": "Banks_1 Hotels_2"})])
    assert not is_in_domain([make_turn("near my hotel", tags={"domains": "Banks_1"})])
    assert is_in_domain([make_turn("Find me a hotel")])
    assert not is_in_domain([make_turn("Play a song")])
