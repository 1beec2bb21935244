"""Adds typing noise to a turn, so that a model cannot infer the label from the text's surface form."""

import re
from collections.abc import Sequence
from random import Random

_PROFANITY = re.compile(
    r"(?i)fuck|shit|bitch|cunt|asshole|arsehole|bastard|dick|wank|twat|prick|idiot|whore|slut"
)
_LETTER_SUBSTITUTIONS = str.maketrans("aeios", "@310$")


def add_text_noise(text: str, neutral_sentences: Sequence[str], random: Random) -> str:
    """Return `text` in capitals, without punctuation, with a typo, or among some `neutral_sentences`.

    `random` selects one of those, and obfuscates the profanity in half of the texts that contain any.
    """
    if _PROFANITY.search(text) and random.random() < 0.5:
        text = _PROFANITY.sub(lambda match: _obfuscate_word(match[0], random), text)
    selector = random.random()
    if selector < 0.15:
        return text.upper()
    if selector < 0.35:
        return re.sub(r"[.,'!?]", "", text.lower())
    if selector < 0.5 and len(text) > 20:
        index = random.randrange(len(text) - 1)
        return text[:index] + random.choice(["", text[index + 1] + text[index]]) + text[index + 2 :]
    if not neutral_sentences:
        return text
    sentences = [text]
    for sentence in random.choices(neutral_sentences, k=random.randint(1, 3)):
        # Fewer than 40 words fit in one chunk, so the labelled sentence is never truncated.
        if len(" ".join([*sentences, sentence]).split()) < 40:
            sentences.insert(0 if random.random() < 0.75 else len(sentences), sentence)
    return " ".join(f"{sentence}." if sentence[-1:].isalnum() else sentence for sentence in sentences)


def _obfuscate_word(word: str, random: Random) -> str:
    index = random.choice([1, 1, 2])
    return random.choice(
        [
            f"{word[:index]}*{word[index + 1 :]}",
            word[0] + "*" * (len(word) - 2) + word[-1],
            word[0] + "*" * (len(word) - 1),
            word[:index] + word[index + 1 :],
            word[0] + word[1:].translate(_LETTER_SUBSTITUTIONS),
            random.choice(" .").join(word),
        ]
    )
