"""The workflow of docs/own-data.md with a toy model, and the guarantees of fine-tuning."""

import json
import shlex
from collections import Counter
from random import Random

import numpy as np
import pytest
from openpyxl import load_workbook
from typer.testing import CliRunner

from emowatch import cli as stream_cli
from emowatch.model.manifest import Manifest, get_default_model_directory
from emowatch_trainer import finetune, lineage
from emowatch_trainer.cli import app
from emowatch_trainer.corpora import schema, synthetic
from emowatch_trainer.corpora.schema import CorpusTurn
from emowatch_trainer.corpora.splits import is_held_out, split_holdout
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.evaluation.predict import predict_turns
from emowatch_trainer.export.model_directory import export_model
from emowatch_trainer.export.restore import restore_run
from emowatch_trainer.labels import EMOWOZ_NAMES
from emowatch_trainer.recipe import load_recipe
from emowatch_trainer.runs import load_run_recipe
from tests.support.command import encode_json_lines
from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.manual import extract_code_blocks, read_page
from tests.trainer.annotated_turns import make_sampled_turn

# The first text is neutral in the toy model's training data, and a complaint in these chats.
LABELS_BY_TEXT = {
    "which platform is it": "dissatisfied",
    "a room on monday": "neutral",
    "lovely thanks": "satisfied",
}
PARENT_BIAS = {"neutral": -0.25, "dissatisfied": 0.25, "abusive": 0.5, "wants_human": -0.5}
TOY_TRAINING_OVERRIDE = "training={epochs=8, encoder_rate=5e-3, rate=1e-2}"
HUMAN_REQUEST, CALM_REQUEST, INSULT, POLITE_REPLY = "a person please", "a room on monday", "you fool", "good"


@pytest.fixture(scope="module", autouse=True)
def small_written_corpora():
    load_part = synthetic.load_part
    with pytest.MonkeyPatch.context() as patch:
        parts = {}
        patch.setattr(
            synthetic,
            "load_part",
            lambda part: parts.get(part) or parts.setdefault(part, load_part(part)[::20]),
        )
        yield


def generate_chat_turns():
    random = Random(0)
    for number in range(100):
        for text in random.choices(list(LABELS_BY_TEXT), k=2):
            yield make_system_turn("here you are", f"{number:04}")
            yield make_user_turn(text, f"{number:04}")


def fill_label_column(path):
    workbook = load_workbook(path)
    for _, text_cell, label_cell, *_ in workbook.worksheets[0].iter_rows(2):
        label_cell.value = LABELS_BY_TEXT[text_cell.value.removeprefix("user: ")]
    workbook.save(path)


@pytest.fixture(scope="module")
def workflow(toy, tmp_path_factory, small_written_corpora):
    """Runs the page's commands with a toy default model. Yields the working directory and their outputs."""
    directory = tmp_path_factory.mktemp("own")
    export_model(toy.train_run("streaming"), directory / "shipped", toy.corpora_directory, bias=PARENT_BIAS)
    (directory / "chats.jsonl").write_bytes(encode_json_lines(*generate_chat_turns()))
    tags = {"picked": "corrected", "conversation": "fixed"}
    correction = make_user_turn("silly fool", "fixed#2", label="abusive", tags=tags)
    (directory / "corrections.jsonl").write_bytes(encode_json_lines(correction))
    outputs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for module in (
            "emowatch.model.factory",
            "emowatch_trainer.cli",
            "emowatch_trainer.cli.finetune_commands",
        ):
            patch.setattr(f"{module}.get_default_model_directory", lambda: directory / "shipped")
        for line in "".join(extract_code_blocks(read_page("own-data"), "sh")).splitlines():
            arguments = shlex.split(line)
            environment = dict([arguments.pop(0).split("=")]) if "=" in arguments[0] else {}
            if "finetune" in arguments:
                arguments += ["--set", TOY_TRAINING_OVERRIDE, "--licence", "own"]
            program = {"emowatch": stream_cli.app, "emowatch-trainer": app}[arguments[0]]
            result = CliRunner().invoke(program, arguments[1:], env=environment, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            outputs.append(result.stdout)
            if "sample" in arguments:
                fill_label_column("labels.xlsx")
        yield directory, outputs


def test_documented_workflow_improves_accuracy_and_rolls_back(workflow):
    directory, (_, evaluation, report, comparison, _, tuned_events, rolled_back_events) = workflow
    held_out_count = 2 * sum(is_held_out(f"{number:04}") for number in range(100))
    assert "on 200 turns" in evaluation
    assert f"On {held_out_count} turns" in report
    assert "Forgetting, on written/dev" in report
    assert report.partition("\n\ntuned-")[0] in (directory / "tuned/README.md").read_text()
    for output in (report, comparison):
        assert next(line for line in output.splitlines() if "| accuracy |" in line).endswith("| better |")
    assert f"{200 - held_out_count} trained on" in comparison
    assert "| dissatisfied | neutral | dissatisfied | which platform is it |" in comparison
    for events, model_name in [(tuned_events, "tuned"), (rolled_back_events, "shipped")]:
        assert json.loads(events.splitlines()[0])["model"] == Manifest.load(directory / model_name).id


def test_fine_tuned_model_keeps_parent_heads_and_sources(workflow):
    directory, _ = workflow
    parent, tuned_manifest = Manifest.load(directory / "shipped"), Manifest.load(directory / "tuned")
    assert "slots" in tuned_manifest.heads
    assert tuned_manifest.heads == parent.heads
    assert tuned_manifest.calibration["emotion"]["scale"] != parent.calibration["emotion"]["scale"]
    assert {*parent.data} < {*tuned_manifest.data}
    assert {source.name: source.licence for source in {*tuned_manifest.data} - {*parent.data}} == {
        "labels.xlsx": "own",
        "corrections.jsonl": "own",
        "emowatch's written dialogues": "part of emowatch",
    }
    assert tuned_manifest.licence == parent.licence
    assert not any(b"which platform" in path.read_bytes() for path in (directory / "tuned").iterdir())


def test_parent_bias_is_kept_for_flags_and_for_emotions_with_few_labels(workflow):
    calibration = Manifest.load(workflow[0] / "tuned").calibration
    bias = np.divide(calibration["emotion"]["bias"], calibration["emotion"]["scale"])
    expected = (
        dict.fromkeys(EMOWOZ_NAMES, 0.25) | {"abusive": 0.75} | dict.fromkeys(LABELS_BY_TEXT.values(), 0)
    )
    assert dict(zip(EMOWOZ_NAMES, bias, strict=True)) == pytest.approx(expected, abs=0.001)
    assert calibration["flags"]["bias"] == [PARENT_BIAS["wants_human"]]


def test_second_fine_tuning_accumulates_trained_conversations_and_sources(workflow, toy, tmp_path):
    parent_directory = workflow[0] / "tuned"
    run_directory = finetune.train_from_parent(
        parent_directory, split_holdout([toy.dev_dialogues]), [], tmp_path, ["training.epochs=1"], tmp_path
    )
    parent_digests = lineage.get_trained_conversations(parent_directory)
    assert lineage.get_trained_conversations(run_directory) > parent_digests > set()
    assert {*lineage.read_run_lineage(run_directory).sources} == {*Manifest.load(parent_directory).data}


def test_finetune_rejects_existing_output_and_too_few_labels(workflow, toy):
    with pytest.raises(TrainerError, match="roll back"):
        toy.run_command("finetune", "labels.xlsx", "--out", "tuned")
    with pytest.raises(TrainerError, match="left to train on"):
        toy.run_command("finetune", "corrections.jsonl", "--out", "other")


def test_check_corpus_with_other_label_set_is_rejected_before_training(workflow, toy, tmp_path, monkeypatch):
    monkeypatch.delattr("emowatch_trainer.finetune.finetune_model")
    check_path = tmp_path / "other.jsonl"
    check_path.write_bytes(encode_json_lines(make_user_turn("hi", label="neutral", label_set="meld")))
    with pytest.raises(TrainerError, match="label_set meld"):
        toy.run_command("finetune", "labels.xlsx", "--check", check_path, "--out", "other")


def test_events_file_is_rejected_for_sampled_turns(workflow, toy, tmp_path):
    (tmp_path / "events.jsonl").write_text(workflow[1][-2])
    with pytest.raises(TrainerError, match="specify the model's directory"):
        toy.run_command("evaluate", tmp_path / "events.jsonl", "--on", "labels.xlsx")


def test_run_trained_on_sheet_is_not_evaluated_on_it(workflow, toy):
    run_directory = toy.train_run("sheet", 'data.ours.corpus="labels.xlsx"', "training.epochs=1")
    output = toy.run_command("evaluate", run_directory, "--on", "labels.xlsx")
    assert "200 trained on. An estimate needs" in output


def test_english_model_reports_german_turns_as_unsupported(workflow, toy, tmp_path):
    turns = [
        make_user_turn("Wann wird das Paket ungefähr geliefert?", "g1", label="neutral"),
        make_user_turn("Ihr seid alle Vollidioten, ich bring euch um.", "g2", label="abusive"),
        make_user_turn("lovely thanks", "e1", label="satisfied"),
    ]
    (tmp_path / "mixed.jsonl").write_bytes(encode_json_lines(*turns))
    report = json.loads(toy.run_command("evaluate", "--on", tmp_path / "mixed.jsonl", "--json"))
    assert report["unsupported_language"] == {"turns": 2, "user_turns": 3}
    assert report["accuracy"] == {"turns": 1, "share": 1, "always_neutral": 0}
    assert "2 of 3 user turns got no emotion" in toy.run_command("evaluate", "--on", tmp_path / "mixed.jsonl")
    comparison = toy.run_command("compare", "tuned", "--on", tmp_path / "mixed.jsonl")
    assert "On 1 turn of 1 conversation" in comparison
    assert "2 user turns got no emotion from at least one model (first: 2; second: 2)" in comparison


def test_uncertain_turns_do_not_affect_calibration(toy, tmp_path):
    dev_path = tmp_path / "dev.jsonl"
    schema.write_corpus(dev_path, toy.dev_dialogues)
    run_directory = toy.train_run("own-dev", f'dev=["{dev_path.as_posix()}"]', "training.epochs=1")

    def compute_scale(model_name):
        manifest = export_model(run_directory, tmp_path / model_name, toy.corpora_directory, int8=False)
        return manifest.calibration["emotion"]["scale"]

    expected_scale = compute_scale("random")
    uncertain_dialogues = [[make_sampled_turn(number, "excited", "uncertain")] for number in range(50)]
    schema.write_corpus(dev_path, [*toy.dev_dialogues, *uncertain_dialogues])
    assert compute_scale("mixed") == pytest.approx(expected_scale, rel=0.01)


def test_restored_run_agrees_with_shipped_model(tmp_path):
    restore_run(get_default_model_directory(), tmp_path / "run")
    dialogues = synthetic.load_part("dialogues")[::3]
    served_predictions = predict_turns(get_default_model_directory(), dialogues)
    restored_predictions = predict_turns(tmp_path / "run", dialogues)
    is_user = [turn.speaker == "user" for dialogue in dialogues for turn in dialogue]
    assert (
        np.mean(
            served_predictions.emotion[is_user].argmax(-1) == restored_predictions.emotion[is_user].argmax(-1)
        )
        > 0.85
    )


def make_exchange(conversation_id, system_text, user_text, system_flags=None, user_flags=None):
    system_fields = make_system_turn(system_text, str(conversation_id), gold_flags=system_flags)
    user_fields = make_user_turn(user_text, str(conversation_id), label="neutral", gold_flags=user_flags)
    return [CorpusTurn(**system_fields), CorpusTurn(**user_fields)]


@pytest.fixture(scope="module")
def flag_parent(toy, tmp_path_factory):
    """A model directory that raises `wants_human` on HUMAN_REQUEST and `agent_abuse` on INSULT."""
    directory = tmp_path_factory.mktemp("flags")
    exchanges = [
        (INSULT, CALM_REQUEST, ["agent_abuse"], []),
        (POLITE_REPLY, HUMAN_REQUEST, [], ["wants_human"]),
    ]
    marked_path = directory / "marked.jsonl"
    schema.write_corpus(marked_path, [make_exchange(f"p{n}", *exchanges[n % 2]) for n in range(200)])
    run_directory = toy.train_run(
        "flagging",
        f'data.marked.corpus="{marked_path.as_posix()}"',
        'model.flags=["wants_human", "cancellation", "agent_abuse"]',
    )
    export_model(run_directory, directory / "model", toy.corpora_directory)
    return directory / "model"


def test_unmarked_turns_keep_parent_flags(flag_parent, tmp_path):
    texts = [(INSULT, CALM_REQUEST), (POLITE_REPLY, HUMAN_REQUEST)]
    dialogues = [make_exchange(number, *texts[number % 2]) for number in range(200)]
    run_directory = finetune.train_from_parent(
        flag_parent, split_holdout([dialogues]), [], tmp_path, [TOY_TRAINING_OVERRIDE], tmp_path
    )
    expected_flags = [{"agent_abuse"}, set(), set(), {"wants_human"}]
    assert predict_turns(run_directory, dialogues[:2]).flags == expected_flags


def test_corrected_flags_without_labels_are_trained_on_and_held_out(flag_parent, tmp_path):
    def make_corrected_dialogue(number):
        fields = {"conversation": str(number), "tags": {"picked": "corrected", "conversation": str(number)}}
        system_text, system_flags = [("we cannot", ["agent_abuse"]), (INSULT, [])][number % 2]
        user_text, user_flags = [("what is the address", ["cancellation"]), (HUMAN_REQUEST, [])][number % 2]
        return [
            CorpusTurn(**make_system_turn(system_text, gold_flags=system_flags, **fields)),
            CorpusTurn(**make_user_turn(user_text, gold_flags=user_flags, **fields)),
        ]

    dialogues = [make_corrected_dialogue(number) for number in range(200)]
    split = split_holdout([dialogues])
    assert len(split.held_out) == sum(is_held_out(str(number)) for number in range(200))
    run_directory = finetune.train_from_parent(
        flag_parent, split, [], tmp_path, [TOY_TRAINING_OVERRIDE], tmp_path
    )
    expected_flags = [{"agent_abuse"}, {"cancellation"}, set(), set()]
    assert predict_turns(run_directory, dialogues[:2]).flags == expected_flags
    assert len(lineage.get_trained_conversations(run_directory)) == 200 + len(split.train)


def test_flags_that_parent_lacks_are_ignored_with_warning(workflow, tmp_path):
    corpus_path = tmp_path / "flags.jsonl"
    user_flags = ["self_harm", "wants_human"]
    dialogues = [make_exchange(n, INSULT, HUMAN_REQUEST, ["agent_abuse"], user_flags) for n in range(60)]
    schema.write_corpus(corpus_path, dialogues)
    arguments = ["finetune", corpus_path, "--out", tmp_path / "tuned", "--set", "training.epochs=1"]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    parent = Manifest.load(workflow[0] / "shipped")
    assert f"ignoring agent_abuse, self_harm, which {parent.id} does not predict" in result.stderr
    user_turn_count = sum(not is_held_out(str(number)) for number in range(60))
    assert f"on {user_turn_count} labelled turns" in result.stdout
    assert "self_harm" not in result.stdout
    assert Manifest.load(tmp_path / "tuned").heads == parent.heads


@pytest.mark.parametrize("languages", [["en"], ["en", "de"], ["en", "es", "de", "fr", "pt", "it", "nl"]])
def test_replay_has_only_parent_languages_and_constant_size(toy, languages):
    def count_replayed_turns(recipe):
        counts = Counter()
        for config in recipe.data.values():
            if config.corpus.startswith("written/"):
                for dialogue in synthetic.load_part(config.corpus.removeprefix("written/")):
                    if config.tags.items() <= dialogue[0].tags.items():
                        counts[config.corpus, dialogue[0].tags["language"]] += config.passes * len(dialogue)
        return counts

    base_fields = load_run_recipe(toy.train_run("streaming")).model_dump(exclude={"data"})
    base_fields |= {"languages": languages, "data": {"own": {"corpus": "own.jsonl"}}}
    recipe = load_recipe(finetune.RECIPE_PATH, (), base_fields)
    counts = count_replayed_turns(finetune.restrict_replay_languages(recipe, toy.corpora_directory))
    unrestricted_counts = count_replayed_turns(recipe)
    assert set(counts) == {key for key in unrestricted_counts if key[1] in languages}
    assert counts.total() == pytest.approx(unrestricted_counts.total())
    for part in ("flags", "abuse", "emotions", "chats", "identity"):
        assert counts[f"written/{part}", "en"] > 0
