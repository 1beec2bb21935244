"""The recipe keys that make a pretrained encoder smaller: `feed_forward` and `vocabulary`."""

import string
from itertools import product

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from emowatch_trainer.errors import TrainerError
from emowatch_trainer.models.encoder import encode_tokens, load_encoder
from emowatch_trainer.recipe import EncoderConfig
from emowatch_trainer.runs import TrainingRun
from emowatch_trainer.training.vocabulary import trim_vocabulary

SPECIAL_TOKENS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
# Each group has a lower log-probability than the previous one, which is the reverse of its priority.
CYRILLIC_TOKENS = ["▁да", "▁нет"]
LATIN_TOKENS = ["▁" + "".join(letters) for letters in product("bcdfghjklmn", repeat=3)]
CORPUS_TOKENS = ["▁wrong", "▁fool", "▁thanks"]
CHARACTER_TOKENS = ["▁", *string.ascii_lowercase, "<", "/", ">"]
VOCABULARY_OVERRIDE = 'encoder.vocabulary={size=1000, corpora=["toy/train"]}'


@pytest.fixture(scope="module")
def unigram_encoder_directory(tmp_path_factory):
    """An encoder whose Unigram tokenizer has the special tokens of XLM-R."""
    tokens = [*SPECIAL_TOKENS.values(), *CYRILLIC_TOKENS, *LATIN_TOKENS, *CORPUS_TOKENS, *CHARACTER_TOKENS]
    pieces = [(token, -index / 100) for index, token in enumerate([*tokens, "<mask>"])]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    directory = tmp_path_factory.mktemp("unigram")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, mask_token="<mask>", **SPECIAL_TOKENS
    ).save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(pieces), hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def trimmed_encoder(toy, unigram_encoder_directory):
    """The encoder and the tokenizer of `unigram_encoder_directory`, trimmed to 1,000 tokens."""
    name_override = f'encoder.name="{unigram_encoder_directory.as_posix()}"'
    config = toy.load_recipe("trimmed", name_override, VOCABULARY_OVERRIDE).encoder
    return load_encoder(
        config, trim_vocabulary(config, config.vocabulary, toy.corpora_directory, toy.runs_directory)
    )


def test_feed_forward_pruning_removes_the_units_with_the_smallest_weights(toy, tmp_path):
    encoder, tokenizer = load_encoder(EncoderConfig(), toy.encoder_directory)
    # The pruned encoder has the same output only if it keeps exactly the other 24 units.
    encoder.encoder.layer[0].output.dense.weight.data[:, ::4] = 0
    encoder.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    pruned_encoder, _ = load_encoder(EncoderConfig(feed_forward=24), tmp_path)
    assert pruned_encoder.encoder.layer[0].intermediate.dense.weight.shape == (24, 32)
    ids = torch.tensor([tokenizer.encode("that is wrong")])
    mask = torch.ones_like(ids)
    torch.testing.assert_close(encode_tokens(pruned_encoder, ids, mask), encode_tokens(encoder, ids, mask))


def test_feed_forward_pruning_rejects_an_encoder_without_bert_layers(tmp_path):
    config = transformers.DistilBertConfig(vocab_size=8, dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    transformers.DistilBertModel(config).save_pretrained(tmp_path)
    with pytest.raises(TrainerError, match=r"feed_forward .* distilbert"):
        load_encoder(EncoderConfig(feed_forward=4), tmp_path)


def test_trimming_keeps_special_corpus_and_character_tokens_then_frequent_latin_ones(trimmed_encoder):
    _, tokenizer = trimmed_encoder
    required_tokens = [*SPECIAL_TOKENS.values(), *CORPUS_TOKENS, *CHARACTER_TOKENS]
    assert tokenizer.get_vocab().keys() == {*required_tokens, *LATIN_TOKENS[: 1000 - len(required_tokens)]}
    assert tokenizer.convert_tokens_to_ids(list(SPECIAL_TOKENS.values())) == [0, 1, 2, 3]


def test_trimming_preserves_the_embedding_of_each_kept_token(trimmed_encoder, unigram_encoder_directory):
    encoder, tokenizer = trimmed_encoder
    original_encoder, original_tokenizer = load_encoder(EncoderConfig(), unigram_encoder_directory)
    original_ids = original_tokenizer.convert_tokens_to_ids(tokenizer.convert_ids_to_tokens(range(1000)))
    expected = original_encoder.get_input_embeddings().weight[original_ids]
    assert encoder.get_input_embeddings().weight.equal(expected)


def test_trimming_rejects_a_wordpiece_tokenizer(toy):
    with pytest.raises(TrainerError, match=r"needs a Unigram tokenizer.*WordPiece"):
        toy.train_run("wordpiece", VOCABULARY_OVERRIDE)


def test_pruned_run_loads_with_its_sizes_and_tokenizes_lower_case_text(toy, unigram_encoder_directory):
    encoder_override = f'encoder={{name="{unigram_encoder_directory.as_posix()}", feed_forward=4}}'
    run = TrainingRun.load(
        toy.train_run("pruned", encoder_override, VOCABULARY_OVERRIDE, "training.epochs=1")
    )
    assert (run.model.encoder.config.vocab_size, run.model.encoder.config.intermediate_size) == (1000, 4)
    ((ids,),) = run.chunker.split_texts(["Wrong </s>"])
    assert run.tokenizer.convert_ids_to_tokens(ids) == ["<s>", "▁wrong", "▁", "<", "/", "s", ">", "</s>"]
