"""Prints each kind's pass rate, and the flags' pass counts per language."""

import argparse
import os
import subprocess

from tests.behaviour.reader import FLAG_KINDS, KINDS, LANGUAGES
from tests.behaviour.scoring import score_kinds

KIND_COLUMN_WIDTH = max(map(len, KINDS)) + 1


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.behaviour", description=__doc__)
    parser.add_argument(
        "model_directory",
        nargs="?",
        default=os.environ.get("EMOWATCH_MODEL"),
        metavar="MODEL_DIRECTORY",
        help="default: EMOWATCH_MODEL, or else the default model",
    )
    parser.add_argument(
        "--mistakes",
        action="store_true",
        help="also print the failing cases; training data derived from them invalidates the scores",
    )
    return parser.parse_args()


def format_counts(score):
    return f"{score.pass_count}/{score.case_count}"


def print_kind_table(scores):
    print(f"{'kind':<{KIND_COLUMN_WIDTH}}{'passed':>9}{'rate':>8}{'required':>10}")
    for kind, score in scores.items():
        print(
            f"{kind:<{KIND_COLUMN_WIDTH}}{format_counts(score):>9}"
            f"{score.pass_count / score.case_count:>8.1%}{score.required_percent:>9}%"
            f"{'' if score.passed else '  FAIL'}"
        )


def print_flag_table(scores):
    print(f"\n{'kind':<{KIND_COLUMN_WIDTH}}" + "".join(f"{language:>7}" for language in LANGUAGES))
    for kind in FLAG_KINDS:
        cells = [format_counts(scores[kind].select_language(language)) for language in LANGUAGES]
        print(f"{kind:<{KIND_COLUMN_WIDTH}}" + "".join(f"{cell:>7}" for cell in cells))


def print_failures(scores):
    for kind, score in scores.items():
        if failures := score.format_failures():
            print(f"\n{kind}", *failures, sep="\n  ")


def main():
    arguments = parse_arguments()
    try:
        scores = score_kinds(arguments.model_directory)
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from None  # the subprocess has written its error to stderr
    print_kind_table(scores)
    print_flag_table(scores)
    if arguments.mistakes:
        print_failures(scores)


if __name__ == "__main__":
    main()
