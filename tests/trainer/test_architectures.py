"""DialogueRNN, COSMIC and CISPER, with toy encoders and corpora."""

import shutil
from random import Random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers

from emowatch import Monitor
from emowatch.model.engine import InferenceInput
from emowatch.model.manifest import Manifest
from emowatch.model.onnx_engine import OnnxEngine
from emowatch.model.triton_engine import TritonEngine
from emowatch.rules.loader import RulesError
from emowatch.settings import Settings
from emowatch_trainer import models
from emowatch_trainer.corpora import schema
from emowatch_trainer.data.batches import collate_sequences
from emowatch_trainer.data.examples import TrainingSequence, tokenize_corpus
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.evaluation.evaluate import evaluate_predictions
from emowatch_trainer.evaluation.predict import predict_turns
from emowatch_trainer.export.model_directory import export_model
from emowatch_trainer.models import commonsense
from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.runs import TrainingRun
from emowatch_trainer.training import feature_initialization
from tests.support.servers import TritonServer

pytestmark = pytest.mark.usefixtures("full_precision")

CPU = torch.device("cpu")
TEXT_BY_MELD_LABEL = {"joy": "lovely", "anger": "wrong", "neutral": "monday"}
# DialogueRNN trains on multi-party dialogues with MELD's labels. The other two train with ERToD's objective.
OVERRIDES_BY_ARCHITECTURE = {
    "dialoguernn": [
        'label_set="meld"',
        'dev=["multiparty/dev"]',
        'data.toy.corpus="multiparty/train"',
        "data.replacements.passes=0",
        "model={speakers=4, dialogue_state=false}",
        "training.epochs=10",
    ],
    "cosmic": [],
    "cisper": ["training.rate=3e-3", "training.epochs=6"],
}


def make_meld_turn(text, conversation_id="c", **fields):
    return schema.CorpusTurn(
        conversation_id=conversation_id, speaker="user", text=text, label_set="meld", **fields
    )


def generate_multiparty_dialogues(dialogue_count, seed):
    """Yield dialogues in which "same" has its speaker's previous label, so a model must track speakers."""
    random = Random(seed)
    for index in range(dialogue_count):
        names = random.sample(["Ann", "Bob", "Mr Tom"], 3)
        labels = {name: random.choice(list(TEXT_BY_MELD_LABEL)) for name in names}
        lines = [(name, TEXT_BY_MELD_LABEL[label]) for name, label in labels.items()]
        lines += [(name, "same") for name in random.sample(names, 2)]
        yield [
            make_meld_turn(f"{name}: {text}", f"{seed}-{index}", label=labels[name]) for name, text in lines
        ]


class ArchitectureProject:
    """Adds a multi-party corpus, a masked language model and a commonsense model to the toy project."""

    def __init__(self, toy):
        self.toy = toy
        self.masked_model_directory = toy.directory / "masked"
        self.commonsense_directory = toy.directory / "commonsense"
        self.multiparty_dialogues = list(generate_multiparty_dialogues(30, seed=2))
        corpus_directory = toy.corpora_directory / "multiparty"
        schema.write_corpus(corpus_directory / "train.jsonl.gz", generate_multiparty_dialogues(120, seed=1))
        schema.write_corpus(corpus_directory / "dev.jsonl.gz", self.multiparty_dialogues)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            toy.encoder_directory, mask_token="[MASK]", pad_token="[PAD]"
        )
        torch.manual_seed(0)
        masked_config = transformers.DistilBertConfig(
            vocab_size=len(tokenizer), dim=32, n_layers=1, n_heads=2, hidden_dim=32, initializer_range=0.2
        )
        commonsense_config = transformers.T5Config(
            vocab_size=len(tokenizer),
            d_model=16,
            d_kv=8,
            d_ff=16,
            num_layers=1,
            num_heads=2,
            decoder_start_token_id=0,
        )
        for directory, model in [
            (self.masked_model_directory, transformers.DistilBertForMaskedLM(masked_config)),
            (self.commonsense_directory, transformers.T5ForConditionalGeneration(commonsense_config)),
        ]:
            model.save_pretrained(directory)
            tokenizer.save_pretrained(directory)

    def get_base_overrides(self, architecture):
        return [
            f'model = {{ architecture = "{architecture}", window = 3 }}',
            f'encoder.name = "{self.masked_model_directory.as_posix()}"',
            f'commonsense = {{ name = "{self.commonsense_directory.as_posix()}", width = 4, turns = 40 }}',
            "prompt = { layers = 1, heads = 2, length = 1 }",
            "training = { freeze_words = true, checkpoint_steps = 1000 }",
        ]

    def get_dev_dialogues(self, architecture):
        return self.multiparty_dialogues if architecture == "dialoguernn" else self.toy.dev_dialogues

    def train_run(self, architecture):
        overrides = [*self.get_base_overrides(architecture), *OVERRIDES_BY_ARCHITECTURE[architecture]]
        return self.toy.train_run(architecture, *overrides)

    def export_run(self, architecture):
        model_directory = self.toy.directory / f"exported-{architecture}"
        if not model_directory.exists():
            export_model(
                self.train_run(architecture), model_directory, self.toy.corpora_directory, int8=False
            )
        return model_directory

    def build_untrained_cisper(self, *overrides):
        recipe = self.toy.load_recipe("untrained", *self.get_base_overrides("cisper"), *overrides)
        encoder, tokenizer = encoders.load_encoder(recipe.encoder, recipe.encoder.name)
        return TrainingRun(recipe, models.build_model(recipe, encoder, tokenizer, []).eval(), tokenizer)


@pytest.fixture(scope="module")
def project(toy):
    return ArchitectureProject(toy)


@pytest.mark.parametrize("architecture", OVERRIDES_BY_ARCHITECTURE)
def test_exported_model_is_accurate_and_matches_torch_probabilities(project, architecture):
    dialogues, model_directory = project.get_dev_dialogues(architecture), project.export_run(architecture)
    predictions = predict_turns(model_directory, dialogues)
    assert evaluate_predictions(dialogues, predictions)["emotions"]["macro_f1"] > 0.9

    run = TrainingRun.load(project.train_run(architecture))
    scale = Manifest.load(model_directory).calibration["emotion"]["scale"]
    logits = run.compute_logits(tokenize_corpus(dialogues, run.chunker))["emotion"]
    expected = (logits * scale).softmax(-1).numpy()
    is_user = np.array([turn.speaker == "user" for dialogue in dialogues for turn in dialogue])
    assert predictions.emotion[is_user] == pytest.approx(expected[is_user], abs=0.005)


@pytest.mark.parametrize("architecture", OVERRIDES_BY_ARCHITECTURE)
def test_logits_depend_on_earlier_turns_but_not_on_later_turns(project, architecture):
    run = TrainingRun.load(project.train_run(architecture))
    (dialogue,) = tokenize_corpus([max(project.get_dev_dialogues(architecture), key=len)], run.chunker)
    full_logits, prefix_logits = run.compute_logits([dialogue]), run.compute_logits([dialogue[:3]])
    for head in full_logits:
        torch.testing.assert_close(full_logits[head][:3], prefix_logits[head], atol=1e-4, rtol=0)
    assert (run.compute_logits([dialogue[2:3]])["emotion"][0] - full_logits["emotion"][2]).abs().max() > 1e-3


@pytest.mark.parametrize("architecture", ["cosmic", "cisper"])
def test_ertod_adds_slot_and_aspect_heads_and_scores_replacements_in_context(project, toy, architecture):
    model_directory, dev_dialogues = project.export_run(architecture), toy.dev_dialogues
    assert {"valence", "elicitor", "conduct", "slots"} < Manifest.load(model_directory).heads.keys()
    report = evaluate_predictions(dev_dialogues, predict_turns(model_directory, dev_dialogues))
    assert report["slots"]["f1"] > 0.8

    run = TrainingRun.load(project.train_run(architecture))
    dialogue, (replacement, *_) = tokenize_corpus(
        [max(dev_dialogues, key=len), dev_dialogues[0]], run.chunker
    )
    with torch.no_grad():
        logits = run.model(collate_sequences([TrainingSequence(dialogue, [(4, replacement)])], CPU))[
            "emotion"
        ]
    expected = run.compute_logits([[*dialogue[:4], replacement]])["emotion"][-1]
    torch.testing.assert_close(logits[-1], expected, atol=1e-4, rtol=0)


def test_triton_and_onnx_engines_agree_on_cisper(project):
    model_directory, memory = project.export_run("cisper"), b""
    onnx_engine = OnnxEngine(model_directory, threads=1)
    with TritonServer(model_directory) as triton:
        triton_engine = TritonEngine(triton.address)
        assert triton_engine.manifest.architecture == "cisper"
        for text, speaker in [("we cannot", "system"), ("", "user"), ("wrong again. " * 20, "user")]:
            inputs = [InferenceInput(text, speaker, (), memory)]
            (triton_result,), (onnx_result,) = triton_engine.step(inputs), onnx_engine.step(inputs)
            assert triton_result.heads["emotion"] == pytest.approx(onnx_result.heads["emotion"], abs=1e-4)
            memory = triton_result.memory


def test_rules_use_the_label_set_of_the_model_and_reject_other_emotions(project, tmp_path):
    def observe_with_rule(emotion):
        rules_path = tmp_path / "rules.yaml"
        rules_path.write_text(f"rules: [{{name: angry, when: {{emotion: {emotion}}}}}]")
        settings = Settings.model_construct(model=project.export_run("dialoguernn"), rules=rules_path)
        return Monitor(settings).observe([make_meld_turn("Ann: wrong")])

    event, alert = observe_with_rule("anger")
    assert (event.emotion, event.valence, event.elicitor, alert.rule) == ("anger", "negative", None, "angry")
    assert event.mood < 0
    with pytest.raises(RulesError, match=r"abusive.*anger"):
        observe_with_rule("abusive")


def test_training_and_prediction_reject_a_corpus_with_another_label_set(project, toy):
    with pytest.raises(TrainerError, match="label_set meld"):
        toy.train_run("mixed", 'data.multiparty.corpus="multiparty/train"')
    for model_path in (project.train_run("dialoguernn"), project.export_run("dialoguernn")):
        with pytest.raises(TrainerError, match="label_set emowoz"):
            predict_turns(model_path, toy.dev_dialogues)


def test_speaker_indices_are_stable_and_excess_speakers_share_the_last_index(project):
    run = project.build_untrained_cisper("model.speakers=3")
    texts = ["Ann: hi", "Mr Tom: hi", "Ann: note: this", "Bob: hi", "no name", "Mr Tom: bye"]
    history, speaker_indices = torch.zeros(1, 3, dtype=torch.int64), []
    for example in tokenize_corpus([[make_meld_turn(text) for text in texts]], run.chunker)[0]:
        ids = torch.tensor([example.ids])
        inputs = ids, torch.ones_like(ids), torch.ones(1, 1)
        speaker_indices.append(run.model.encode_speaker(*inputs, history)[0].tolist().index(1))
        history = run.model.update_history(*inputs, history)
    assert speaker_indices == [0, 1, 0, 2, 2, 1]


@pytest.mark.parametrize(
    ("override", "expected_template", "varies_by_turn", "uses_context"),
    [
        ("seed=1", "0 1 [MASK] hi 2 3", True, True),
        ("prompt.length=2", "0 1 2 3 [MASK] hi 4 5 6 7", True, True),
        ('prompt.side="left"', "0 1 2 3 [MASK] hi", True, True),
        ('prompt.side="right"', "[MASK] hi 0 1 2 3", True, True),
        ("prompt.commonsense=false", "0 1 [MASK] hi 2 3", True, True),
        ("prompt.context=false", "0 1 [MASK] hi 2 3", True, False),
        ('prompt.kind="random"', "0 1 [MASK] hi 2 3", False, False),
        ('prompt.kind="fixed"', "my emotion is [MASK] hi", False, False),
    ],
)
def test_each_prompt_option_produces_its_template(
    project, monkeypatch, override, expected_template, varies_by_turn, uses_context
):
    run, prompts = project.build_untrained_cisper(override), []
    encode_spy = Mock(wraps=encoders.encode_tokens)
    monkeypatch.setattr(encoders, "encode_tokens", encode_spy)
    if run.recipe.prompt.kind != "fixed":
        run.model.lstm.register_forward_hook(
            lambda _module, _inputs, output: prompts.extend(output.expand(3, -1, -1))
        )
    dialogue = [make_meld_turn(text) for text in ("hi", "a longer turn", "hi")]
    logits = run.compute_logits(tokenize_corpus([dialogue], run.chunker))["emotion"]

    _, ids, mask, prompt_embeddings = encode_spy.call_args.args
    tokens = run.tokenizer.convert_ids_to_tokens(ids[0][mask[0] > 0])
    for index, pseudo_token in enumerate(prompts[0] if prompts else ()):
        tokens[int((prompt_embeddings[0] == pseudo_token).all(-1).nonzero())] = str(index)
    assert " ".join(tokens) == f"[CLS] {expected_template} [SEP]"
    assert varies_by_turn == bool(prompts and not prompts[0].equal(prompts[1]))
    assert uses_context == bool((logits[0] - logits[2]).abs().max() > 1e-5)
    assert hasattr(run.model, "student") == (varies_by_turn and "commonsense" not in override)


def test_cloze_logit_is_the_logsumexp_of_the_masked_model_over_thesaurus_words(project):
    run = project.build_untrained_cisper(
        'prompt.kind="fixed"', 'prompt.thesaurus.satisfied=["glad", "good", "xqzzy"]'
    )
    run.model.cloze.load_pretrained_head(project.masked_model_directory)
    torch.nn.init.zeros_(run.model.heads.classifier.bias)
    masked_model = transformers.AutoModelForMaskedLM.from_pretrained(project.masked_model_directory)
    word_logits = masked_model(torch.tensor([run.tokenizer.encode("my emotion is [MASK] hi")])).logits[0, 4]
    expected = word_logits[run.tokenizer.convert_tokens_to_ids(["glad", "good"])].logsumexp(0).item()
    logits = run.compute_logits(tokenize_corpus([[make_meld_turn("hi")]], run.chunker))["emotion"]
    assert logits[0, -1].item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ('encoder.name="{directory}/headless"', "masked-word head"),
        ('encoder.name="{directory}/encoder"', "mask token"),
        ('commonsense.name="{directory}/masked"', "sequence-to-sequence"),
        ('commonsense.template="{{utterance}}"', "commonsense.template"),
        ('prompt.thesaurus.abusive=["xqzzy"]', "no word for abusive"),
        ('prompt.thesaurus.abusive=["sorry"]', "two emotions"),
        ('prompt.thesaurus.joy=["glad"]', "names joy"),
        ("prompt.heads=3", "multiple"),
    ],
)
def test_invalid_cisper_recipe_is_rejected_with_the_cause(project, toy, override, expected_message):
    if "headless" in override:
        shutil.copytree(project.masked_model_directory, toy.directory / "headless")
        project.build_untrained_cisper().model.encoder.save_pretrained(toy.directory / "headless")
    overrides = [*project.get_base_overrides("cisper"), override.format(directory=toy.directory.as_posix())]
    with pytest.raises(TrainerError, match=expected_message):
        toy.train_run("invalid", *overrides)


def test_commonsense_encoder_returns_nine_distinct_vectors_and_caches_them(project, tmp_path, monkeypatch):
    config = project.build_untrained_cisper().recipe.commonsense
    vectors = commonsense.CommonsenseEncoder(config, tmp_path).encode_texts(["a longer turn", "hi"])
    assert len(vectors.flatten(0, 1).unique(dim=0)) == 2 * 9
    monkeypatch.setattr(commonsense, "AutoModelForSeq2SeqLM", None)
    cached_vectors = commonsense.CommonsenseEncoder(config, tmp_path).encode_texts(["hi", "a longer turn"])
    assert cached_vectors.equal(vectors.flip(0))
    other_config = config.model_copy(update={"template": "{text} {relation}"})
    with pytest.raises(AttributeError):  # Another template is a cache miss, which loads the model.
        commonsense.CommonsenseEncoder(other_config, tmp_path).encode_texts(["hi"])


def test_commonsense_student_score_is_measured_on_held_out_rows():
    train_student = feature_initialization.train_commonsense_student
    torch.manual_seed(0)
    sentences = torch.randn(3000, 8)
    assert train_student(torch.nn.Linear(8, 2), sentences, 0.2 * sentences[:, :2]) > 0.8
    assert train_student(torch.nn.Linear(200, 2), torch.randn(100, 200), torch.randn(100, 2)) < 0
