"""Creating, withdrawing and exporting label corrections."""

import json

from emowatch.errors import EngineUnavailableError
from emowatch_trainer.corpora import schema as corpus
from tests.support.dialogue import make_system_turn, make_user_turn


def export_dialogues(server, tmp_path):
    """Return the exported dialogues as the trainer parses them, as lists of (text, label) pairs."""
    (path := tmp_path / "corrections.jsonl").write_text(server.get("/v1/corrections.jsonl").text)
    return [[(turn.text, turn.label) for turn in dialogue] for dialogue in corpus.read_corpus(path)]


def test_correction_is_returned_with_the_prediction_and_can_be_withdrawn(server):
    server.send_turns(make_user_turn("idiot is the name of my cat", turn_id="1"))
    server.correct_turn("1", "dissatisfied")
    correction = server.correct_turn("1", "neutral").json()
    [turn] = server.get_conversation()["turns"]
    assert (turn["emotion"], turn["correction"]["label"], turn["abusive"]) == ("abusive", "neutral", False)
    assert server.list_conversation_ids(emotion="neutral") == ["c"]
    assert server.get_json("corrections")["corrections"] == [correction]
    assert server.delete(f"/v1/corrections/{correction['id']}?conversation_id=c").status_code == 204
    assert server.list_conversation_ids(emotion="abusive") == ["c"]
    assert server.get_json("corrections")["total"] == 0


def test_correction_requires_a_user_turn_and_a_known_label(server):
    server.send_turns(make_user_turn("hello", turn_id="1"), make_system_turn("hello", turn_id="2"))
    assert [
        server.correct_turn(*arguments).status_code for arguments in [("2", "neutral"), ("1", "neutral", "d")]
    ] == [
        404,
        404,
    ]
    assert "dissatisfied" in server.correct_turn("1", "cross").json()["detail"]


def test_corrections_survive_transcript_expiry_and_export_with_context(
    start_server, store_settings, tmp_path
):
    server = start_server(**store_settings)
    server.send_turns(
        make_user_turn("one"),
        make_system_turn("two", state={"day": "monday"}),
        make_user_turn("three"),
        make_user_turn("four", end=True),
        make_user_turn("anew"),
    )
    for turn_id, label in [("#3", "fearful"), ("#1", "excited"), ("#5", "satisfied")]:
        server.correct_turn(turn_id, label).raise_for_status()
    server.advance_clock(2 * 86400)
    assert server.get("/v1/conversations/c").status_code == 404
    server.send_turns(make_user_turn("a week on"))
    assert server.get_conversation()["turns"][0]["correction"] is None
    assert export_dialogues(server, tmp_path) == [
        [("one", "excited"), ("two", None), ("three", "fearful")],
        [("anew", "satisfied")],
    ]
    assert list(json.loads(server.get("/v1/corrections.jsonl").text.splitlines()[2])["state"]) == ["day"]


def test_correction_returns_503_until_the_engine_returns_its_manifest(server, monkeypatch):
    server.send_turns(make_user_turn("hello", turn_id="1"))

    def raise_unavailable(engine):
        raise EngineUnavailableError("Triton is unavailable")

    with monkeypatch.context() as patch:
        patch.setattr(type(server.engine), "manifest", property(raise_unavailable))
        # The read-only routes fall back to the local model's labels, but corrections must not.
        assert "neutral" in server.get_json("session")["labels"]
        response = server.correct_turn("1", "neutral")
        assert (response.status_code, response.headers["retry-after"]) == (503, "2")
        assert server.get_json("corrections")["total"] == 0
    assert server.correct_turn("1", "neutral").status_code == 201
