"""Selects the model, and builds the turns that the benchmarks time."""

import gzip
import json
import os
from collections import deque
from itertools import chain, cycle, islice
from pathlib import Path
from random import Random

from emowatch.model.manifest import get_default_model_directory

CONCURRENT_CONVERSATION_COUNT = 500
SHORT_TURN_MAX_WORDS = 6
JOINED_TURN_COUNT = 8
INPUT_FIELDS = ("conversation_id", "speaker", "text", "tags")


def get_model_directory():
    return Path(os.environ.get("EMOWATCH_MODEL") or get_default_model_directory())


def read_dialogues(corpus_path):
    """Return the dialogues of the gzipped corpus at `corpus_path`, with only each turn's `INPUT_FIELDS`."""
    dialogues = {}
    with gzip.open(corpus_path, "rt", encoding="utf-8") as lines:
        for turn in map(json.loads, lines):
            fields = {name: turn[name] for name in INPUT_FIELDS if name in turn}
            dialogues.setdefault(turn["conversation_id"], []).append(fields)
    return list(dialogues.values())


def write_turns(path, turns):
    path.write_text("".join(json.dumps(turn) + "\n" for turn in turns), encoding="utf-8")


def flatten_dialogues(dialogues):
    return list(chain.from_iterable(dialogues))


def select_short_turns(turns):
    return [turn for turn in turns if len(turn["text"].split()) <= SHORT_TURN_MAX_WORDS]


def build_long_turns(dialogues):
    """Return one turn for each speaker of each dialogue, which joins `JOINED_TURN_COUNT` of their texts."""
    long_turns = []
    for dialogue in dialogues:
        for speaker in dict.fromkeys(turn["speaker"] for turn in dialogue):
            turns = [turn for turn in dialogue if turn["speaker"] == speaker]
            text = " ".join(turn["text"] for turn in islice(cycle(turns), JOINED_TURN_COUNT))
            long_turns.append(turns[0] | {"text": text})
    return long_turns


def merge_conversations(turns):
    """Return `turns` with a single conversation id."""
    return [turn | {"conversation_id": "merged"} for turn in turns]


def interleave_turns(dialogues, turn_count, id_prefix):
    """Return `turn_count` turns with ids, each of which is the next turn of a random open conversation.

    Conversation ids start with `id_prefix`. `dialogues` are repeated as often as necessary.
    """
    pending_conversations = (
        deque(
            turn | {"conversation_id": f"{id_prefix}-{dialogue_index}", "turn_id": str(turn_index)}
            for turn_index, turn in enumerate(dialogue)
        )
        for dialogue_index, dialogue in enumerate(cycle(dialogues))
    )
    open_conversations = list(islice(pending_conversations, CONCURRENT_CONVERSATION_COUNT))
    rng, turns = Random(0), []
    for _ in range(turn_count):
        index = rng.randrange(len(open_conversations))
        turns.append(open_conversations[index].popleft())
        open_conversations[index] = open_conversations[index] or next(pending_conversations)
    return turns


def copy_dialogues(corpus_path, output_path, dialogue_count):
    """Copy the first `dialogue_count` dialogues, with their labels, and return their number of turns."""
    conversation_ids, turn_count = set(), 0
    with gzip.open(corpus_path) as lines, gzip.open(output_path, "wb") as output_file:
        for line in lines:
            conversation_ids.add(json.loads(line)["conversation_id"])
            if len(conversation_ids) > dialogue_count:
                break
            output_file.write(line)
            turn_count += 1
    return turn_count
