"""The turns of examples/conversation.jsonl, from which several benchmarks build their conversations."""

import json
from pathlib import Path

_SAMPLE_PATH = Path(__file__).parents[1] / "examples" / "conversation.jsonl"
SAMPLE_TURNS = [json.loads(line) for line in _SAMPLE_PATH.read_text().splitlines()][:10]
