"""Converting and reading corpora, sampling epochs from them, and loading recipes."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from emowatch.model.manifest import TOKENIZER_FILE, get_default_model_directory
from emowatch.model.tokenization import TokenChunker
from emowatch_trainer import recipe
from emowatch_trainer.corpora import catalogue, public, schema, synthetic
from emowatch_trainer.data.epoch_sampler import EpochSampler
from emowatch_trainer.data.examples import tokenize_corpus, tokenize_text
from emowatch_trainer.errors import TrainerError
from tests.trainer.downloads import serve_files

RECIPES_DIRECTORY = Path(__file__).parents[2] / "trainer/recipes"


@pytest.fixture
def chunker():
    from tokenizers import Tokenizer

    return TokenChunker(Tokenizer.from_file(str(get_default_model_directory() / TOKENIZER_FILE)), 64)


def test_emowoz_is_downloaded_and_converted(tmp_path, monkeypatch):
    def create_entry(text, label):
        return {"text": text, "emotion": [{}, {}, {}, {"emotion": label}]}

    hotel = {"semi": {"area": "north", "name": "not mentioned"}, "book": {"booked": [], "day": "friday"}}
    files = {
        "emowoz-multiwoz.json": {
            "A": {"log": [create_entry("A room", 0), {"text": "Yes", "metadata": {"hotel": hotel}}]}
        },
        "emowoz-dialmage.json": {
            "B": {"log": [create_entry("No!", 2), {"text": ""}, create_entry("Fool", 4)]}
        },
        "data-split.json": {"train": {"multiwoz": ["A", "A"], "dialmage": ["B"]}},
    }
    with serve_files(
        tmp_path / "site", {name: json.dumps(content) for name, content in files.items()}
    ) as urls:
        monkeypatch.setitem(
            catalogue.PUBLIC_CORPORA, "emowoz", replace(catalogue.PUBLIC_CORPORA["emowoz"], urls=urls)
        )
        catalogue.prepare_corpus("emowoz", tmp_path, local_directory=None)
    first, second = catalogue.load_corpus("emowoz/train", tmp_path)
    assert first[0].gold_state == {"hotel-area": "north", "hotel-book day": "friday"}
    assert [(t.speaker, t.label, t.gold_state) for t in second] == [
        ("user", "dissatisfied", None),
        ("system", None, None),
        ("user", "abusive", None),
    ]
    assert second[0].tags == {"source": "dialmage"}


def test_missing_local_copy_raises_an_error_with_its_path(tmp_path):
    with pytest.raises(TrainerError, match=r"ConvAbuseEMNLPtrain\.csv is missing"):
        catalogue.prepare_corpus("convabuse", tmp_path, local_directory=tmp_path)


def test_convabuse_label_is_the_majority_vote_of_its_annotators(tmp_path):
    vote_columns = ["is_abuse.1", "is_abuse.0", "is_abuse.-1", "intellectual", "target.system"]
    columns = ",".join(
        f"Annotator{number}_{vote_column}" for number in (1, 2) for vote_column in vote_columns
    )
    (tmp_path / "c.csv").write_text(
        f"example_id,conv_id,prev_agent,prev_user,agent,user,{columns}\n"
        "1.0,9,_,_,Hello,dimwit,0,0,1,1,1,,,,,\n"
        "2.0,9,Hello,hi,Go on,meh,0,0,1,0,0,0,1,0,0,0\n"
    )
    single_vote, tied_vote = public.read_convabuse(tmp_path / "c.csv")
    assert [(turn.text, turn.label) for turn in single_vote] == [("Hello", None), ("dimwit", "abusive")]
    assert single_vote[-1].tags["abuse"] == "intellectual"
    assert [(turn.speaker, turn.label) for turn in tied_vote][1:] == [
        ("user", None),
        ("system", None),
        ("user", "not_abusive"),
    ]


def test_uss_rating_applies_to_the_preceding_system_turn(tmp_path):
    lines = ["", "USER\tHi\tA\t3,3,3", "SYSTEM\tWhat?\tB\t", "USER\tHi!\tA\t2,1,4", "SYSTEM\tOh\tB\t"]
    (tmp_path / "S.txt").write_text(
        "\n".join([*lines, "USER\tOVERALL\t\t1,1,1", *lines[:3], "USER\tOk\tA\t2,4"])
    )
    assert [schema.get_forecast_targets(dialogue) for dialogue in public.read_uss(tmp_path / "S.txt")] == [
        [None, True, None, None],
        [None, False, None],
    ]


def test_goemotions_leaves_a_hostile_comment_unlabelled(tmp_path):
    (tmp_path / "g.tsv").write_text('Grr\t2,27\ta\n"Yay\t17\tb\nHm\t27\tc\n')
    labels = [turn.label for (turn,) in public.read_goemotions(tmp_path / "g.tsv")]
    assert labels == [None, "neutral|excited|satisfied", "not_abusive"]


def test_unlabelled_corpora_keep_their_speakers_and_domains(tmp_path):
    turns = [{"speaker": speaker, "utterance": speaker, "text": speaker} for speaker in ("USER", "ASSISTANT")]
    entry = {"dialogue_id": "1", "services": ["Hotels_2"], "turns": turns}
    entry |= {"conversation_id": "1", "instruction_id": "Hotels_2", "utterances": turns}
    (tmp_path / "d.json").write_text(json.dumps([entry]))
    for reader in (public.read_sgd, public.read_taskmaster):
        ((user, system),) = reader(tmp_path / "d.json")
        assert (user.speaker, system.speaker, user.tags["domains"]) == ("user", "system", "Hotels_2")


def test_invalid_line_raises_an_error_with_its_number_and_cause(tmp_path):
    valid_line = '{"conversation_id": 1, "speaker": "user", "text": "hi", "label": "neutral"}'
    (tmp_path / "c.jsonl").write_text(
        f"\ufeff{valid_line}\r\n\r\n{valid_line.replace('neutral', 'angry')}\r\n", encoding="utf-8"
    )
    with pytest.raises(TrainerError, match=r"c\.jsonl, line 3: label: .*unknown emotion 'angry'"):
        schema.read_corpus(tmp_path / "c.jsonl")


def test_written_dev_turns_are_not_trained_on():
    def normalize_texts(*parts):
        turns = (turn for part in parts for dialogue in synthetic.load_part(part) for turn in dialogue)
        return {re.sub(r"[\s.,!?']", "", turn.text.lower()) for turn in turns}

    assert len(normalize_texts("dev")) > 500
    assert not normalize_texts("dev") & normalize_texts("turns", "dialogues", "stories")


def test_corpus_with_only_abuse_labels_gives_no_forecast_targets(chunker):
    def compute_forecast_targets(*labels):
        system = schema.CorpusTurn(conversation_id="c", speaker="system", text="Go on")
        corpus = [[system, system.model_copy(update={"speaker": "user", "label": label})] for label in labels]
        return [dialogue[0].forecast_target for dialogue in tokenize_corpus(corpus, chunker)]

    assert compute_forecast_targets("abusive", "neutral") == [True, False]
    assert (
        compute_forecast_targets("abusive", "not_abusive")
        == compute_forecast_targets("fearful", "excited")
        == [None, None]
    )


def test_neutral_replacement_after_a_complaint_may_also_be_dissatisfied(toy, chunker):
    sequences = EpochSampler(
        toy.load_recipe("r", 'data.replacements={label="neutral", passes=1}'), toy.corpora_directory, chunker
    ).sample_epoch(0)
    pairs = {
        (
            any(example.turn.label == "dissatisfied" for example in sequence.examples[: index + 1]),
            replacement.turn.label,
        )
        for sequence in sequences
        for index, replacement in sequence.replacements
    }
    assert pairs == {(False, "neutral"), (True, "dissatisfied|neutral")}


def test_harmless_corpus_excludes_abuse_only_where_it_has_no_label(toy, chunker, tmp_path):
    rows = [("user", "one latte", None), ("system", "Hot?", None), ("user", "you fool", "abusive")]
    turns = [
        schema.CorpusTurn(conversation_id="c", speaker=speaker, text=text, label=label)
        for speaker, text, label in rows
    ]
    schema.write_corpus(tmp_path / "orders.jsonl", [turns])
    orders = f"data.orders={{corpus='{tmp_path}/orders.jsonl', replace='anywhere', harmless=true}}"
    sequences = EpochSampler(
        toy.load_recipe("r", orders, "data.replacements.passes=0"), toy.corpora_directory, chunker
    ).sample_epoch(0)
    labels = {
        replacement.turn.text: replacement.turn.label
        for sequence in sequences
        for _, replacement in sequence.replacements
    }
    assert labels == {"one latte": "not_abusive", "you fool": "abusive"}


def test_filter_that_matches_nothing_is_an_error(toy, chunker):
    with pytest.raises(TrainerError, match="label=abusve"):
        EpochSampler(toy.load_recipe("r", 'data.replacements.label="abusve"'), toy.corpora_directory, chunker)


def test_corpus_named_by_its_path_keeps_its_licence():
    assert catalogue.get_source("data/emowoz/train.jsonl.gz").licence == "CC BY-NC 4.0"


def test_training_text_is_redacted_as_in_serving(chunker):
    assert (
        tokenize_text("write to someone@example.com", chunker)
        == chunker.split_texts(["write to [email]"])[0][0]
    )


def test_same_label_replacement_only_replaces_turns_with_that_label(toy, chunker):
    overrides = ['data.replacements={replace="same_label", label="abusive", passes=2, noise=0}']
    sampler = EpochSampler(toy.load_recipe("r", *overrides), toy.corpora_directory, chunker)
    sequences = sampler.sample_epoch(0)
    pairs = [
        (sequence.examples[index].turn.label, replacement.turn.label)
        for sequence in sequences
        for index, replacement in sequence.replacements
    ]
    abusive_count = sum(
        example.turn.label == "abusive" for sequence in sequences for example in sequence.examples
    )
    assert pairs == [("abusive", "abusive")] * 2 * abusive_count
    assert sampler.sample_epoch(0) == sequences != sampler.sample_epoch(1)


@pytest.mark.parametrize("path", sorted(RECIPES_DIRECTORY.rglob("*.toml")), ids=lambda path: path.stem)
def test_no_shipped_recipe_trains_on_dev_or_test(path):
    corpora = [data.corpus for data in recipe.load_recipe(path).data.values()]
    assert not [
        corpus
        for corpus in corpora
        if corpus.endswith(("/dev", "/test")) or catalogue.is_evaluation_only(corpus)
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epoch=1", r"training\.epoch: Extra inputs"),
        ("loss.alpha=2", r"loss\.alpha"),
        ("name=x", "name=x"),
    ],
)
def test_invalid_recipe_key_raises_an_error_that_names_it(override, message):
    with pytest.raises(TrainerError, match=message):
        recipe.load_recipe(RECIPES_DIRECTORY / "base.toml", [override])


def test_meld_and_emorynlp_keep_their_scenes_speakers_and_labels(tmp_path):
    file = tmp_path / "dev.csv"
    file.write_text(
        'Utterance,Speaker,Emotion,Dialogue_ID\n"Oh, no",Ann,fear,0\nHi,Bob,joy,0\nGo,Ann,anger,1\n'
    )
    scenes = [[(turn.text, turn.label) for turn in scene] for scene in public.read_meld(file)]
    assert scenes == [[("Ann: Oh, no", "fear"), ("Bob: Hi", "joy")], [("Ann: Go", "anger")]]

    rows = [
        "Utterance,Speaker,Emotion,Scene_ID,Season,Episode",
        "Hi,['Ann Lee'],Mad,1,1,1",
        "Go,['Bob'],Sad,1,1,2",
    ]
    file.write_text("\n".join(rows))
    schema.write_corpus(tmp_path / "dev.jsonl", public.read_emorynlp(file))
    scenes = schema.read_corpus(tmp_path / "dev.jsonl")
    assert [[(t.text, t.label) for t in scene] for scene in scenes] == [
        [("Ann Lee: Hi", "mad")],
        [("Bob: Go", "sad")],
    ]
    assert schema.get_label_set(scenes).name == "emorynlp"


def test_recipe_with_another_encoder_does_not_inherit_the_licence():
    path = RECIPES_DIRECTORY / "emowoz/teacher.toml"
    assert recipe.load_recipe(path, ['encoder.name="other"']).encoder.licence == "not stated"
    assert recipe.load_recipe(path, ["encoder.layers=2"]).encoder.licence == "Apache-2.0"
