"""Measures language identification on real user turns, each without its conversation.

    python -m benchmarks.language CORPORA [LANGUAGE ...]

CORPORA is the directory that `emowatch-trainer data` writes. Each LANGUAGE is one that the model supports.
"""

import argparse
import gzip
import json
from pathlib import Path
from time import process_time

from emowatch.language.detection import identify_language

CORPUS_PARTS = (
    *(f"{name}/dev" for name in ("abcd", "banking77", "cfpb", "emowoz", "natcs", "rsics", "star")),
    *("ubuntu-irc/dev", "convabuse/dev", "dynahate/dev", "brighter/dev", "germeval/dev"),
    *("maia/en", "maia/pt", "tatoeba/train", "xed/train"),
)


def read_user_turns(path):
    """Return the text and the language of each user turn in the corpus file at `path`."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [
            (turn["text"], turn.get("tags", {}).get("language", "en"))
            for turn in map(json.loads, lines)
            if turn["speaker"] == "user"
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora_directory", type=Path)
    parser.add_argument("languages", nargs="*", default=["en", "es", "de", "fr", "pt", "it", "nl"])
    arguments = parser.parse_args()
    print("| corpus | turns | unsupported | null language | wrong language | CPU µs a turn |")
    print("|---|---|---|---|---|---|")
    for part in CORPUS_PARTS:
        turns = read_user_turns(arguments.corpora_directory / f"{part}.jsonl.gz")
        start_time = process_time()
        results = [identify_language(text, arguments.languages) for text, _ in turns]
        microseconds = (process_time() - start_time) / len(turns) * 1e6
        counts = (
            sum(result.support != "supported" for result in results),
            sum(result.language is None for result in results),
            sum(
                result.language not in (None, language)
                for result, (_, language) in zip(results, turns, strict=True)
            ),
        )
        shares = " | ".join(f"{count / len(turns):.2%}" for count in counts)
        print(f"| {part} | {len(turns):,} | {shares} | {microseconds:.0f} |")


if __name__ == "__main__":
    main()
