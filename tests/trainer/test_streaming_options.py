"""A streaming model with `echo = false` and flags for both speakers, from training to serving."""

import pytest
import torch

from emowatch.model.engine import InferenceInput
from emowatch.model.manifest import Manifest
from emowatch.model.onnx_engine import OnnxEngine
from emowatch_trainer.corpora.schema import CorpusTurn
from emowatch_trainer.data.examples import tokenize_corpus
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.export.restore import restore_run
from emowatch_trainer.models.dialogue import FEATURES
from emowatch_trainer.runs import TrainingRun

pytestmark = pytest.mark.usefixtures("full_precision")

FLAG_BIAS = {"cancellation": 8.0, "agent_abuse": -1.5}
DIALOGUE = [
    CorpusTurn(conversation_id="c", speaker=speaker, text=text)
    for speaker, text in [
        ("user", "wrong again"),
        ("system", "you fool"),
        ("user", "wrong again"),
        ("system", "here you are"),
    ]
]


@pytest.fixture(scope="module")
def run_directory(toy):
    return toy.train_run(
        "no-echo",
        'model={echo=false, flags=["wants_human", "agent_abuse", "cancellation"]}',
        'data.agent={corpus="toy/train", as_agent=true, replace="anywhere"}',
    )


@pytest.fixture(scope="module")
def model_directory(toy, run_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    bias_options = [f"--bias={flag}={bias}" for flag, bias in FLAG_BIAS.items()]
    toy.run_command("export", run_directory, directory, "--float", *bias_options)
    return directory


def compute_outputs(run_directory):
    run = TrainingRun.load(run_directory)
    return run.compute_logits(tokenize_corpus([DIALOGUE], run.chunker), with_features=True)


def serve_dialogue(model_directory, head):
    """Return the probabilities that the model in `model_directory` gives to `head`, for each turn."""
    engine, memory, probabilities = OnnxEngine(model_directory, threads=1), b"", []
    for turn in DIALOGUE:
        (result,) = engine.step([InferenceInput(turn.text, turn.speaker, (), memory)])
        memory = result.memory
        probabilities.append(result.heads[head])
    return torch.tensor(probabilities)


def test_turn_encoding_is_independent_of_history_only_without_echo(toy, run_directory):
    outputs = compute_outputs(run_directory)
    torch.testing.assert_close(outputs[FEATURES][2], outputs[FEATURES][0], atol=1e-5, rtol=0)
    assert (outputs["emotion"][2] - outputs["emotion"][0]).abs().max() > 1e-3  # The state is still used.
    echo_features = compute_outputs(toy.train_run("streaming"))[FEATURES]
    assert (echo_features[2] - echo_features[0]).abs().max() > 1e-3


def test_served_probabilities_match_torch_without_echo(run_directory, model_directory):
    scale = Manifest.load(model_directory).calibration["emotion"]["scale"]
    expected = (compute_outputs(run_directory)["emotion"] * scale).softmax(-1)
    torch.testing.assert_close(serve_dialogue(model_directory, "emotion"), expected, atol=0.005, rtol=0)


def test_restored_run_matches_the_original_without_echo(run_directory, model_directory, tmp_path):
    recipe = restore_run(model_directory, tmp_path / "run")
    assert not recipe.model.echo
    torch.testing.assert_close(compute_outputs(tmp_path / "run"), compute_outputs(run_directory))


def test_flags_are_split_over_a_head_for_each_speaker(model_directory):
    heads = Manifest.load(model_directory).heads
    assert (heads["flags"], heads["agent_flags"]) == (["wants_human", "cancellation"], ["agent_abuse"])


def test_agent_flags_head_learns_abuse_from_as_agent_data(run_directory):
    logits = compute_outputs(run_directory)["agent_flags"][:, 0]
    assert logits[1] > 0 > logits[3]


@pytest.mark.parametrize("head", ["flags", "agent_flags"])
def test_bias_option_shifts_only_the_logit_of_its_flag(run_directory, model_directory, head):
    bias = torch.tensor([FLAG_BIAS.get(flag, 0) for flag in Manifest.load(model_directory).heads[head]])
    served_logits = serve_dialogue(model_directory, head).logit()
    torch.testing.assert_close(served_logits, compute_outputs(run_directory)[head] + bias, atol=0.05, rtol=0)


def test_bias_option_rejects_a_flag_that_the_model_lacks(toy, run_directory, tmp_path):
    with pytest.raises(TrainerError, match=r"--bias.*self_harm=1"):
        toy.run_command("export", run_directory, tmp_path, "--bias=self_harm=1")
