"""Trims a multilingual encoder's vocabulary to the tokens that the model's languages need."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Tokenizer, normalizers
from torch import nn
from transformers import PreTrainedTokenizerFast

from emowatch.model.tokenization import normalize_text
from emowatch_trainer.corpora import catalogue
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.recipe import EncoderConfig, VocabularyConfig
from emowatch_trainer.runs import copy_backend_tokenizer

_LATIN_TOKEN = re.compile(r"▁?[a-zß-ÿœ]+")
_LATIN_CHARACTER = re.compile(r"▁?[ -ſ€]?")
_MIN_TOKEN_COUNT = 2
_RESERVED_LOG_PROBABILITY = -200.0
"""The score of special tokens: low enough that a customer's "</s>" is split into ordinary tokens."""


def trim_vocabulary(
    config: EncoderConfig, vocabulary: VocabularyConfig, corpora_directory: Path, runs_directory: Path
) -> Path:
    """Return the directory of the encoder of `config`, trimmed as `vocabulary` specifies.

    Tokens are counted in corpora from `corpora_directory`. The result is cached under `runs_directory`.

    Raises:
        TrainerError: The encoder's tokenizer is not a Unigram model.
    """
    cache_key = config.model_dump_json(include={"name", "layers", "vocabulary"})
    directory = runs_directory / "encoders" / hashlib.sha256(cache_key.encode()).hexdigest()[:12]
    if directory.is_dir():
        return directory
    encoder, original_tokenizer = encoders.load_encoder(
        config.model_copy(update={"feed_forward": None}), config.name
    )
    tokenizer = copy_backend_tokenizer(original_tokenizer)
    # `normalize_text` marks capitals and applies NFKC, so only case and control characters are dropped.
    tokenizer.normalizer = normalizers.BertNormalizer(handle_chinese_chars=False, strip_accents=False)
    definition = json.loads(tokenizer.to_str())
    if (model_type := definition["model"]["type"]) != "Unigram":
        raise TrainerError(f"encoder.vocabulary needs a Unigram tokenizer; {config.name} has {model_type}")

    texts = {
        turn.text
        for corpus_name in vocabulary.corpora
        for dialogue in catalogue.load_corpus(corpus_name, corpora_directory)
        for turn in dialogue
    }
    # The start, end and unknown tokens have the lowest ids, so trimming does not change those ids.
    reserved_count = max(*tokenizer.encode("").ids, definition["model"]["unk_id"]) + 1
    pieces = definition["model"]["vocab"]
    token_ids = _select_token_ids(pieces, _count_tokens(tokenizer, texts), reserved_count, vocabulary.size)
    definition["model"]["vocab"] = [pieces[token_id] for token_id in token_ids]
    for piece in definition["model"]["vocab"][:reserved_count]:
        piece[1] = _RESERVED_LOG_PROBABILITY
    definition["added_tokens"] = [
        token for token in definition["added_tokens"] if token["id"] < reserved_count
    ]
    embeddings = encoder.get_input_embeddings().get_parameter("weight")[token_ids]
    encoder.set_input_embeddings(nn.Embedding.from_pretrained(embeddings))  # type: ignore[no-untyped-call]
    encoder.config.vocab_size = len(token_ids)

    kept_tokens = {token["content"] for token in definition["added_tokens"]}
    special_tokens = {
        role: text for role, text in original_tokenizer.special_tokens_map.items() if text in kept_tokens
    }
    partial_directory = directory.with_suffix(".partial")
    encoder.save_pretrained(partial_directory)
    PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=Tokenizer.from_str(json.dumps(definition)), **special_tokens
    ).save_pretrained(partial_directory)
    return partial_directory.replace(directory)


def _count_tokens(tokenizer: Tokenizer, texts: Iterable[str]) -> Counter[int]:
    encodings = tokenizer.encode_batch_fast(
        [normalize_text(text) for text in texts], add_special_tokens=False
    )
    return Counter(token_id for encoding in encodings for token_id in encoding.ids)


def _select_token_ids(
    pieces: list[tuple[str, float]], counts: Counter[int], reserved_count: int, size: int
) -> list[int]:
    """Return `size` ids of `pieces`, in their original order.

    They are the reserved ids and single Latin characters, then the tokens with the highest `counts`, then
    the Latin tokens that were most frequent in pretraining.
    """

    def get_priority(token_id: int) -> tuple[bool, int, bool, float]:
        text, log_probability = pieces[token_id]
        is_required = token_id < reserved_count or bool(_LATIN_CHARACTER.fullmatch(text))
        count = counts[token_id] if counts[token_id] >= _MIN_TOKEN_COUNT else 0
        return is_required, count, bool(_LATIN_TOKEN.fullmatch(text)), log_probability

    return sorted(sorted(range(len(pieces)), key=get_priority, reverse=True)[:size])
