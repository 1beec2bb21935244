"""How the trainer's evaluation treats exported corrections."""

from emowatch_trainer.corpora import schema as corpus
from emowatch_trainer.corpora.conversation_ids import get_conversation_id
from emowatch_trainer.corpora.splits import build_evaluation_set
from tests.support.dialogue import make_user_turn


def test_exported_corrections_are_excluded_from_evaluation_and_keep_their_conversation_id(server, tmp_path):
    server.send_turns(make_user_turn("hello", turn_id="1", end=True), make_user_turn("again", turn_id="2"))
    server.correct_turn("1", "excited")
    server.correct_turn("2", "neutral")
    (path := tmp_path / "corrections.jsonl").write_text(server.get("/v1/corrections.jsonl").text)
    dialogues = corpus.read_corpus(path)
    assert build_evaluation_set(dialogues).excluded_counts == {"corrected": 2}
    assert [get_conversation_id(dialogue) for dialogue in dialogues] == ["c", "c"]
