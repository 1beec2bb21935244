"""Runs the steps of docs/own-data.md on a domain outside the training data: ReDial's film chats, from USS.

    python -m benchmarks.fine_tuning OUTPUT_DIRECTORY [--model MODEL] [--corpora data]

USS's ratings substitute for an annotator's labels: a median below 3 is dissatisfied, 3 is neutral, and above
3 is satisfied. Of every five dialogues, two are in the export that is sampled, one is in the dev split, on
which the defaults of `finetune` were chosen, and two are in the test split.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from openpyxl import load_workbook

from emowatch.model.manifest import get_default_model_directory
from emowatch_trainer.corpora import catalogue, schema

SPLIT_CYCLE = ("chats", "chats", "dev", "test", "test")


def convert_rating_to_label(turn: schema.CorpusTurn) -> schema.CorpusTurn:
    if "uss_rating" not in turn.tags:
        return turn
    rating = float(turn.tags["uss_rating"])
    label = "dissatisfied" if rating < 3 else "satisfied" if rating > 3 else "neutral"
    return turn.model_copy(update={"label": label, "tags": {}})


def run_trainer(*arguments: object) -> None:
    start_time, start_usage = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-c", "from emowatch_trainer.cli import main; main()"]
    subprocess.run([*command, *map(str, arguments)], check=True)
    end_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = end_usage.ru_utime + end_usage.ru_stime - start_usage.ru_utime - start_usage.ru_stime
    wall_seconds = time.monotonic() - start_time
    print(f"{arguments[0]} took {wall_seconds:.0f} s, and {cpu_seconds:.0f} s of CPU\n", flush=True)


def write_labelled_sheet(output_directory: Path, model: Path, corpora_directory: Path) -> None:
    """Write the splits to `output_directory`, sample a sheet with `model`, and fill in its labels."""
    dialogues = [
        [convert_rating_to_label(turn) for turn in dialogue]
        for dialogue in catalogue.load_corpus("uss/redial", corpora_directory)
    ]
    for split in set(SPLIT_CYCLE):
        split_dialogues = (
            dialogue
            for index, dialogue in enumerate(dialogues)
            if SPLIT_CYCLE[index % len(SPLIT_CYCLE)] == split
        )
        schema.write_corpus(output_directory / f"{split}.jsonl", split_dialogues)
    sheet_path = output_directory / "labels.xlsx"
    run_trainer("sample", output_directory / "chats.jsonl", "--out", sheet_path, "--model", model)
    labels_by_id = {
        f"turn {turn_number} of {turn.conversation_id}": turn.label
        for dialogue in dialogues
        for turn_number, turn in enumerate(dialogue, 1)
    }
    workbook = load_workbook(sheet_path)
    header, *rows = workbook.worksheets[0].rows
    for row in rows:
        cells = {name.value: cell for name, cell in zip(header, row, strict=True)}
        cells["label"].value = labels_by_id[str(cells["id"].value)]
    workbook.save(sheet_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path, help="a new directory for the sheet and the model")
    parser.add_argument("--model", type=Path, default=get_default_model_directory())
    parser.add_argument("--corpora", type=Path, default=os.environ.get("EMOWATCH_CORPORA", "data"))
    arguments = parser.parse_args()
    output_directory, model = arguments.output_directory, arguments.model
    tuned_model = output_directory / "tuned"
    write_labelled_sheet(output_directory, model, arguments.corpora)
    run_trainer("finetune", output_directory / "labels.xlsx", "--from", model, "--out", tuned_model)
    test_options = ["--on", output_directory / "test.jsonl", "--on", "emowoz/test", "--on", "convabuse/test"]
    run_trainer("compare", model, tuned_model, *test_options, "--show", 0, "--corpora", arguments.corpora)


if __name__ == "__main__":
    main()
