"""End-to-end training runs on the toy corpus."""

import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from emowatch.model.manifest import GRAPH_FILE, Manifest
from emowatch_trainer.corpora import catalogue, schema
from emowatch_trainer.data.batches import collate_sequences
from emowatch_trainer.data.examples import TrainingSequence, tokenize_corpus
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.evaluation.evaluate import evaluate_predictions
from emowatch_trainer.evaluation.predict import predict_turns
from emowatch_trainer.export.model_directory import export_model
from emowatch_trainer.lineage import read_run_lineage
from emowatch_trainer.models.dialogue import FEATURES
from emowatch_trainer.runs import TrainingRun
from emowatch_trainer.training import fit
from emowatch_trainer.training.sentiment_pretraining import pretrain_on_sentiment

pytestmark = pytest.mark.usefixtures("full_precision")


@pytest.fixture(params=["streaming", "context"])
def run_directory(request, toy):
    if request.param == "streaming":
        return toy.train_run("streaming")
    return toy.train_run(
        "context", 'model.architecture="context"', "training.epochs=12", "training.rate=3e-3"
    )


def evaluate_on_dev(toy, model_path):
    return evaluate_predictions(toy.dev_dialogues, predict_turns(model_path, toy.dev_dialogues))


def test_exported_model_is_accurate_and_matches_torch_probabilities(toy, run_directory, tmp_path):
    manifest = export_model(
        run_directory, tmp_path, toy.corpora_directory, int8=False, bias={"neutral": -0.5}
    )
    predictions = predict_turns(tmp_path, toy.dev_dialogues)
    report = evaluate_predictions(toy.dev_dialogues, predictions)
    assert report["emotions"]["macro_f1"] > 0.9
    assert report["slots"]["f1"] > 0.9

    run = TrainingRun.load(run_directory)
    logits = run.compute_logits(tokenize_corpus(toy.dev_dialogues, run.chunker))
    is_user = np.array([turn.speaker == "user" for dialogue in toy.dev_dialogues for turn in dialogue])
    emotion, forecast = manifest.calibration["emotion"], manifest.calibration["forecast"]
    expected_emotion = ((logits["emotion"] - 0.5 * torch.eye(7)[0]) * emotion["scale"]).softmax(-1).numpy()
    expected_risk = (logits["forecast"][:, 0] * forecast["scale"] + forecast["bias"][0]).sigmoid().numpy()
    assert predictions.emotion[is_user] == pytest.approx(expected_emotion[is_user], abs=0.005)
    assert predictions.risk[~is_user] == pytest.approx(expected_risk[~is_user], abs=0.005)


def test_logits_do_not_depend_on_later_turns(toy, run_directory):
    run = TrainingRun.load(run_directory)
    (dialogue,) = tokenize_corpus([max(toy.dev_dialogues, key=len)], run.chunker)
    full_logits, prefix_logits = run.compute_logits([dialogue]), run.compute_logits([dialogue[:3]])
    for head in full_logits:
        torch.testing.assert_close(full_logits[head][:3], prefix_logits[head], atol=1e-4, rtol=0)


def test_replacement_uses_the_preceding_context_and_affects_no_other_turn(toy, run_directory):
    run = TrainingRun.load(run_directory)
    dialogues = [max(toy.dev_dialogues, key=len), toy.dev_dialogues[0]]
    dialogue, (replacement, *_) = tokenize_corpus(dialogues, run.chunker)
    batch = collate_sequences([TrainingSequence(dialogue, [(4, replacement)])], torch.device("cpu"))
    with torch.no_grad():
        logits = run.model(batch)["emotion"]
    expected = run.compute_logits([[*dialogue[:4], replacement]])["emotion"][-1]
    torch.testing.assert_close(logits[-1], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(logits[:-1], run.compute_logits([dialogue])["emotion"], atol=1e-4, rtol=0)


def test_resumed_run_has_the_same_weights_as_an_uninterrupted_run(toy, monkeypatch):
    recipe = toy.load_recipe("interrupted")
    collate_spy = Mock(wraps=collate_sequences)
    monkeypatch.setattr(fit, "collate_sequences", collate_spy)

    def interrupt_after_25_steps(*arguments):
        if collate_spy.call_count > 25:
            raise InterruptedError
        return collate_sequences(*arguments)

    collate_spy.side_effect = interrupt_after_25_steps
    with pytest.raises(InterruptedError):
        fit.train_recipe(recipe, toy.corpora_directory, toy.runs_directory)
    with pytest.raises(TrainerError, match="--resume"):
        fit.train_recipe(recipe, toy.corpora_directory, toy.runs_directory)
    with pytest.raises(TrainerError, match="another recipe"):
        toy.train_run("interrupted", "seed=5")

    collate_spy.reset_mock(side_effect=True)
    resumed_run = TrainingRun.load(toy.train_run("interrupted"))
    resumed_step_count = collate_spy.call_count
    collate_spy.reset_mock()
    uninterrupted_run = TrainingRun.load(toy.train_run("uninterrupted"))
    assert collate_spy.call_count == resumed_step_count + 21  # The last checkpoint was at step 21.
    torch.testing.assert_close(resumed_run.model.state_dict(), uninterrupted_run.model.state_dict())


def test_student_learns_from_teacher_outputs_without_labels(toy):
    toy.train_run("streaming")
    unlabelled_dialogues = [
        [turn.model_copy(update={"label": None}) for turn in dialogue]
        for dialogue in catalogue.load_corpus("toy/train", toy.corpora_directory)
    ]
    schema.write_corpus(toy.corpora_directory / "toy/unlabelled.jsonl.gz", unlabelled_dialogues)
    overrides = ['data.toy.corpus="toy/unlabelled"', "data.replacements.passes=0"]
    overrides += ['distil.teachers=["streaming"]', 'distil.corpora=["toy/unlabelled"]']
    student_directory = toy.train_run("student", *overrides)
    report = evaluate_on_dev(toy, student_directory)
    assert report["emotions"]["macro_f1"] > 0.9
    assert report["forecast"]["model"]["roc_auc"] > 0.9
    assert "train" in [source.name for source in read_run_lineage(student_directory).sources]


def test_feature_distillation_moves_turn_vectors_towards_the_teacher(toy):
    def compute_features(run_directory):
        run = TrainingRun.load(run_directory)
        return run.compute_logits(tokenize_corpus(toy.dev_dialogues, run.chunker), with_features=True)[
            FEATURES
        ]

    teacher_features = compute_features(toy.train_run("streaming"))

    def compute_student_error(weight):
        distillation = f'distil={{teachers=["streaming"], corpora=["toy/train"], features={weight}}}'
        features = compute_features(toy.train_run(f"features-{weight}", "seed=2", distillation))
        return torch.nn.functional.mse_loss(features, teacher_features)

    assert compute_student_error(1) < 0.2 * compute_student_error(0)


def test_sentiment_pretraining_changes_the_encoder_and_is_cached(toy):
    comments = [
        [
            schema.CorpusTurn(
                conversation_id=f"{index}", speaker="user", text=text, tags={"emotions": emotions}
            )
        ]
        for index, (text, emotions) in enumerate([("so happy", "joy"), ("so cross", "anger annoyance")] * 40)
    ]
    schema.write_corpus(toy.corpora_directory / "goemotions/train.jsonl.gz", comments)
    config = toy.load_recipe("sentiment", "encoder.sentiment=1").encoder
    weights_path = (
        pretrain_on_sentiment(config, toy.corpora_directory, toy.runs_directory) / "model.safetensors"
    )
    assert weights_path.read_bytes() != (toy.encoder_directory / "model.safetensors").read_bytes()
    modification_time = weights_path.stat().st_mtime_ns
    assert pretrain_on_sentiment(config, toy.corpora_directory, toy.runs_directory) == weights_path.parent
    assert weights_path.stat().st_mtime_ns == modification_time


def test_fit_export_analyze_evaluate_and_augment_commands_work_in_sequence(toy, tmp_path):
    overrides = ["model.dialogue_state=false", "loss.alpha=1", "loss.flags=0", 'name="minimal"']
    run_directory = toy.run_command("fit", toy.recipe_path, *(f"--set={line}" for line in overrides)).strip()
    model_directory, events_path, image_path = tmp_path / "model", tmp_path / "events", tmp_path / "c.png"
    toy.run_command("export", run_directory, model_directory, "--note", "A toy.")
    manifest = Manifest.load(model_directory)
    assert list(manifest.heads) == ["emotion", "forecast"]
    graph = (model_directory / GRAPH_FILE).read_bytes()
    assert str(toy.directory).encode() not in graph
    assert b"site-packages" not in graph
    model_card = (model_directory / "README.md").read_text()
    assert all(text in model_card for text in (manifest.id, "A toy.", "| satisfied |", "| constant |"))

    with events_path.open("w") as events_file:
        command = [sys.executable, "-c", "from emowatch.cli import main; main()", "analyze", "--json"]
        arguments = ["--model", model_directory, toy.corpora_directory / "toy/dev.jsonl.gz"]
        subprocess.run([*command, *arguments], stdout=events_file, check=True)
    model_paths = [events_path, model_directory, run_directory]
    output = toy.run_command("evaluate", *model_paths, "--on", "toy/dev", "--json", "--picture", image_path)
    events_report, model_report, run_report, mean_report = (json.loads(line) for line in output.splitlines())
    assert events_report["emotions"] == model_report["emotions"]
    assert model_report["emotions"]["macro_f1"] > 0.9
    assert set(model_report["emotions"]["sources"]) == {"even", "odd"}
    assert model_report["forecast"]["model"]["roc_auc"] > 0.9
    assert model_report["forecast"]["constant"]["roc_auc"] == 0.5
    errors = [report["emotions"]["calibration_error"] for report in (events_report, model_report, run_report)]
    assert mean_report["emotions"]["calibration_error"] == pytest.approx(np.mean(errors))
    assert image_path.read_bytes().startswith(b"\x89PNG")

    output = toy.run_command(
        "augment", run_directory, "--on", "toy/dev", "--emotions", "abusive", "--cap", 5, "--any-domain"
    )
    assert output == "abusive: 5 turns\n"
    voted_dialogues = catalogue.load_corpus("unlabelled/voted", toy.corpora_directory)
    labelled_turns = [turn for dialogue in voted_dialogues for turn in dialogue if turn.label]
    assert ["fool" in turn.text for turn in labelled_turns] == [True] * 5


def test_start_copies_the_weights_of_a_run_with_the_same_shape(toy):
    toy.train_run("streaming")
    overrides = ['start="streaming"', "training={epochs=1, rate=1e-9, encoder_rate=1e-9}"]
    assert evaluate_on_dev(toy, toy.train_run("continued", *overrides))["emotions"]["macro_f1"] > 0.9
    run_without_flags = TrainingRun.load(toy.train_run("other-heads", *overrides, "loss.flags=0"))
    assert "flags" not in run_without_flags.model.head_names
    with pytest.raises(TrainerError, match="can't start from"):
        toy.train_run("other-width", *overrides, "model.width=8")


def test_export_rejects_a_non_empty_directory_without_a_model(toy, tmp_path):
    (tmp_path / "README.md").write_text("existing content")
    with pytest.raises(TrainerError, match="is not a model directory"):
        toy.run_command("export", toy.train_run("streaming"), tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["existing content"]
