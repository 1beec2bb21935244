"""A model directory and a recipe that the previous release wrote can be restored and fine-tuned."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from emowatch.model.manifest import Manifest
from emowatch_trainer.cli import app
from emowatch_trainer.corpora import schema, synthetic
from emowatch_trainer.evaluation.predict import predict_turns
from emowatch_trainer.export.restore import ArchitectureConfig, restore_run
from emowatch_trainer.lineage import Lineage
from emowatch_trainer.recipe import Recipe
from tests.compatibility.released import (
    FIXTURES,
    MODEL_DIRECTORY,
    assert_contains,
    read_json,
    read_json_lines,
)


@pytest.mark.parametrize(
    ("name", "model_class"),
    [("recipe.json", Recipe), ("model/blueprint.json", ArchitectureConfig), ("model/lineage.json", Lineage)],
)
def test_saved_file_keeps_every_key_and_value(name, model_class):
    parsed = model_class.model_validate_json((FIXTURES / name).read_bytes())
    assert_contains(json.loads(parsed.model_dump_json()), read_json(name))


def test_restored_weights_reproduce_the_released_predictions(tmp_path):
    restore_run(MODEL_DIRECTORY, tmp_path / "run")
    dialogues = schema.read_corpus(FIXTURES / "corpus.jsonl")
    predictions = predict_turns(tmp_path / "run", dialogues)
    rows = np.flatnonzero([turn.speaker == "user" for dialogue in dialogues for turn in dialogue])
    events = [event for event in read_json_lines("corpus_events.jsonl") if event["type"] == "emotion"]
    for row, event in zip(rows, events, strict=True):
        assert predictions.emotion_names[predictions.emotion[row].argmax()] == event["emotion"]
        assert predictions.flags[row] == set(event["flags"])
        assert predictions.slots[row] == set(event["tracked_slots"])


def test_finetune_command_accepts_the_released_model(tmp_path, monkeypatch):
    load_corpus = synthetic.load_part
    monkeypatch.setattr(synthetic, "load_part", lambda split: load_corpus(split)[::20])
    turns = read_json_lines("corpus.jsonl")
    turns += [turn | {"conversation_id": f"copy-{turn['conversation_id']}"} for turn in turns]
    labels_path = tmp_path / "labels.jsonl"
    labels_path.write_text("".join(json.dumps(turn) + "\n" for turn in turns))
    arguments = ["finetune", labels_path, "--from", MODEL_DIRECTORY, "--out", tmp_path / "tuned"]
    result = CliRunner().invoke(
        app, [*map(str, arguments), "--set=training.epochs=1"], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    parent_manifest, tuned_manifest = Manifest.load(MODEL_DIRECTORY), Manifest.load(tmp_path / "tuned")
    assert tuned_manifest.heads == parent_manifest.heads
    assert tuned_manifest.version != parent_manifest.version
    assert set(parent_manifest.data) < set(tuned_manifest.data)
