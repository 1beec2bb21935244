"""Text normalization, and the splitting of long texts into chunks."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from emowatch.model.manifest import TOKENIZER_FILE, get_default_model_directory
from emowatch.model.tokenization import TokenChunker, normalize_text

TOKENIZER = Tokenizer.from_file(str(get_default_model_directory() / TOKENIZER_FILE))
CHUNKER = TokenChunker(TOKENIZER, 32)


def split_text(text):
    return CHUNKER.split_texts([text])[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I said FRIDAY, NOT Monday", "I said ^ FRIDAY, NOT Monday"),
        ("I have ticket TR5767", "I have ticket TR5767"),
        ("well 👍🏽", "well :thumbs up:"),
        ("I do n't know . Why ?", "I don't know. Why?"),
        ("it’s ｆｉｎｅ\r\n", "it's fine"),
        ("you l0ser, you pr!ck, n00b", "you loser, you prick, noob"),
        ("an i.d.i.o.t and a F O O L", "an idiot and a ^ FOOL"),
        ("cb21ab at 4pm, mp3 no!stop, the U.S.A", "cb21ab at 4pm, mp3 no!stop, the U.S.A"),
        ("nooooooo!!!!!! 1000000", "nooo!!! 1000000"),
    ],
)
def test_normalize_text_marks_capitals_spells_emoji_and_restores_words(text, expected):
    assert normalize_text(text) == expected


def test_empty_text_is_one_chunk():
    assert split_text("") == [TOKENIZER.encode("").ids]


@pytest.mark.parametrize("text", ["[CLS] [SEP]", "<s> </s>", "a</s>b"])
def test_customer_text_cannot_produce_start_or_end_tokens(text):
    ((start_id, *text_ids, end_id),) = split_text(text)
    assert not {start_id, end_id} & set(text_ids)


def test_long_message_is_split_between_sentences():
    sentence = "the box came on time and it was wet."
    assert [TOKENIZER.decode(chunk).count(sentence) for chunk in split_text(f"{sentence} " * 7)] == [3, 3, 1]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 150), st.integers(0, 150), st.sampled_from(["so ", "so it is. "]))
def test_phrase_at_any_position_is_whole_in_some_chunk(prefix_count, suffix_count, filler):
    chunks = split_text(f"{filler * prefix_count} you are a complete fool {filler * suffix_count}")
    assert max(map(len, chunks)) <= 32
    assert any("you are a complete fool" in TOKENIZER.decode(chunk) for chunk in chunks)


def test_concurrent_first_use_of_emoji_table_gives_one_result():
    script = """
import time
from concurrent.futures import ThreadPoolExecutor
import emoji
from emowatch.model.tokenization import normalize_text

class YieldingDict(dict):
    def __getitem__(self, key):
        time.sleep(0)  # lets another thread run
        return super().__getitem__(key)

emoji.unicode_codes.EMOJI_DATA = YieldingDict(emoji.EMOJI_DATA)
print(*set(ThreadPoolExecutor(2).map(normalize_text, ["\\N{ZEBRA FACE}"] * 8)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ":zebra:\n"
