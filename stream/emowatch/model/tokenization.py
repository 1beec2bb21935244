"""Converts redacted text to token ids, in the same way for training and serving."""

import os
import re
import threading
import unicodedata
from collections.abc import Sequence

from tokenizers import Encoding, Tokenizer

# The tokenizer would start a thread for each core, regardless of EMOWATCH_THREADS.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

# Words in capitals, but not "I" or a code such as TR5767.
_UPPERCASE_WORDS = re.compile(r"\b[A-Z]{2,}\b[^a-z]*")
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[.,!?]|n't\b|'(?:s|m|d|ll|re|ve)\b)")
_REPEATED_CHARACTER = re.compile(r"([^\d])\1{3,}")
# A word spelt out (i.d.i.o.t), and one with substitutes for vowels (l0ser, pr!ck), but not a code (cb21ab).
_SPELLED_OUT_WORD = re.compile(r"(?<![\w'])(?!a )[A-Za-z]([ .*_-])(?:[A-Za-z]\1){2,}[A-Za-z](?![\w'])")
_OBFUSCATED_WORD = re.compile(r"\b(?:[a-z]+(?:[013@]|00|33))+[a-z]+\b|\b[b-df-hj-np-tv-z]{1,2}![a-z]{1,5}\b")
_VOWELS = str.maketrans("013@!", "oieai")
_EMOJI_MODIFIER = re.compile("[\U0001f3fb-\U0001f3ff\ufe0e\ufe0f]")
_QUOTES = str.maketrans("‘’“”", "''\"\"")
_SENTENCE_ENDS = ".!?"
# A split within a sentence repeats this many tokens, so that a phrase across it is complete in one chunk.
_OVERLAP_TOKENS = 12
# The emoji package fills its table at first use, and another thread could search the incomplete table.
_EMOJI_TABLE_LOCK = threading.Lock()


def normalize_text(text: str) -> str:
    """Return `text` with capitals marked, emoji spelled out, and spacing and obfuscated words normalized."""
    text = _REPEATED_CHARACTER.sub(r"\1\1\1", " ".join(text.split()))
    if not text.isascii():
        import emoji  # slow to load, and most turns have none

        with _EMOJI_TABLE_LOCK:
            text = emoji.replace_emoji(
                _EMOJI_MODIFIER.sub("", text),
                lambda _, data: f" :{data['en'][1:-1].replace('_', ' ').lower()}: ",
            )
        text = " ".join(unicodedata.normalize("NFKC", text).translate(_QUOTES).split())
    text = _SPELLED_OUT_WORD.sub(lambda word: word[0][::2], text)
    text = _OBFUSCATED_WORD.sub(lambda word: word[0].translate(_VOWELS), text)
    return _UPPERCASE_WORDS.sub(r"^ \g<0>", _SPACE_BEFORE_PUNCTUATION.sub("", text))


class TokenChunker:
    """Splits texts into chunks of token ids, each between the tokenizer's start and end tokens."""

    def __init__(self, tokenizer: Tokenizer, max_tokens: int) -> None:
        """Use `tokenizer`, which is reconfigured, to make chunks of at most `max_tokens` tokens."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a customer's "[SEP]" is only text
        self._tokenizer = tokenizer
        self._start_id, self._end_id = tokenizer.encode("").ids
        self._capacity = max_tokens - 2

    def split_texts(self, texts: Sequence[str]) -> list[list[list[int]]]:
        """Return at least one chunk for each of `texts`.

        Every token is in a chunk, and a chunk ends at the end of a sentence where it can.
        """
        texts = [normalize_text(text) for text in texts]
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return [
            [[self._start_id, *encoding.ids, self._end_id]]
            if len(encoding) <= self._capacity
            else self._split_long_text(text, encoding)
            for text, encoding in zip(texts, encodings, strict=True)
        ]

    def _split_long_text(self, text: str, encoding: Encoding) -> list[list[int]]:
        ids = encoding.ids
        ends_sentence = [text[end - 1] in _SENTENCE_ENDS for _, end in encoding.offsets]
        spans = []
        start = 0
        while len(ids) - start > self._capacity:
            limit = start + self._capacity
            stop_candidates = range(limit, limit - self._capacity // 2, -1)
            stop = next((index for index in stop_candidates if ends_sentence[index - 1]), None)
            spans.append((start, stop or limit))
            start = stop or limit - min(_OVERLAP_TOKENS, self._capacity // 2)
        spans.append((start, len(ids)))
        return [[self._start_id, *ids[start:stop], self._end_id] for start, stop in spans]
