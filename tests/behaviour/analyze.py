"""Runs conversations through `emowatch analyze --json` in a subprocess, with a real model."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path


def build_turns(conversation_id, texts, last_speaker="user"):
    """Return one turn per text, with alternating speakers. Each `turn_id` is the text's index."""
    speakers = ("user", "system") if last_speaker == "user" else ("system", "user")
    return [
        {
            "conversation_id": conversation_id,
            "turn_id": str(index),
            "speaker": speakers[(len(texts) - 1 - index) % 2],
            "text": text,
        }
        for index, text in enumerate(texts)
    ]


def analyze_turns(turns, model_directory=None):
    """Return the events for `turns`. If `model_directory` is None, the default model is used."""
    # The caller's EMOWATCH_* variables must not affect the results.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("EMOWATCH_")}
    if model_directory:
        environment["EMOWATCH_MODEL"] = str(model_directory)
    process = subprocess.run(
        [Path(sysconfig.get_path("scripts")) / "emowatch", "analyze", "--json", "-"],
        input="".join(json.dumps(turn) + "\n" for turn in turns).encode(),
        env=environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return [json.loads(line) for line in process.stdout.splitlines()]


def index_turn_events(events):
    """Map (conversation_id, turn index) to that turn's emotion or satisfaction event."""
    return {
        (event["conversation_id"], int(event["turn_id"])): event
        for event in events
        if event["type"] in ("emotion", "satisfaction")
    }
