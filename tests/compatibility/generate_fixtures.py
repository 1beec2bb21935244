"""Write `fixtures/` with the code of the released commit, ab6795d.

This script imports that commit's modules by their names in that commit, so it does not run on later code.
It needs redis-server, and a Python with the `dev` and `train` extras:

    git worktree add ../released ab6795d
    PYTHONPATH=../released/stream:../released/trainer python tests/compatibility/generate_fixtures.py

Run it only to add a fixture. If a compatibility test fails, fix the code: users have this data.
"""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from random import Random

import redis
import torch
import transformers
from fastapi.testclient import TestClient
from typer.main import get_command

import emowatch
from emowatch import Monitor, Turn, cli
from emowatch_trainer import cli as trainer_cli

# isort: off
from emowatch.alerts.episodes import Episode, Watch
from emowatch.head import Entry, Head
from emowatch.history import History, fingerprint
from emowatch.intake import accept
from emowatch.ledger import LoggedAlert
from emowatch.mood import Mood
from emowatch.records import Call, Ending, Silence, SlotChange
from emowatch.settings import Settings
from emowatch.web.app import create_app
from emowatch.web.people import Correction, Review
from emowatch.web.service import Service
from emowatch.worker.dead_letters import DeadLetter
# isort: on

FIXTURES = Path(__file__).resolve().with_name("fixtures")
NOW = 1_800_000_000.0
START = NOW - 600
CONVERSATION_IDS = ["open", "llm", "foreign", "ended", "idle", "outbox"]

TEXTS_BY_LABEL = {
    "neutral": ["a room on monday", "what is the address"],
    "satisfied": ["lovely thanks", "thanks so much"],
    "dissatisfied": ["that is wrong", "still wrong"],
    "abusive": ["you fool", "what a fool"],
}
HUMAN_REQUEST = "get me a person"
# Its label is the previous user turn's, so its score shows whether the model's memory was kept.
CONTEXT_DEPENDENT_TEXT = "as i said"
REPLY, REFUSAL = "here you are", "we cannot"

RECIPE = """
dev = ["dev.jsonl"]
encoder = { name = "encoder", licence = "own" }
model = { dialogue_state = true, width = 16, max_tokens = 16 }
loss = { emo_dist = 1.0, flags = 0.5 }
data.toy.corpus = "train.jsonl"
training = { epochs = 40, turns_per_step = 48, encoder_rate = 3e-3, rate = 5e-3, freeze_words = false }
"""
RULES = """\
builtin: false
rules:
  - name: abuse
    description: The customer is abusive
    severity: critical
    when: {emotion: abusive, confidence: 0.5}
    resolve_after: 3
    cooldown: 1h
  - name: dissatisfaction
    description: The customer is dissatisfied twice
    severity: warning
    when: {emotion: dissatisfied}
    count: 2
    of_last: 4
  - name: wants_human
    description: The customer asks for a person
    severity: info
    when: {flags: wants_human}
"""


def write_json(name, value):
    (FIXTURES / name).write_text(json.dumps(value, indent=1) + "\n")


def write_json_lines(name, models):
    (FIXTURES / name).write_text("".join(model.model_dump_json() + "\n" for model in models))


def run_command(program, *arguments):
    """Return the standard output of the released `program`, which is emowatch or emowatch-trainer."""
    code = f"from {program.replace('-', '_')}.cli import app; app(prog_name={program!r})"
    environment = os.environ | {"COLUMNS": "200", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_corpus(path, dialogue_count):
    random, lines = Random(dialogue_count), []
    for number in range(dialogue_count):
        label, state = None, {}
        common = {"conversation_id": f"{path.stem}-{number}"}
        for _ in range(random.randint(2, 6)):
            if label and random.random() < 0.35:
                text = CONTEXT_DEPENDENT_TEXT
            else:
                label = random.choice(list(TEXTS_BY_LABEL))
                text = random.choice(TEXTS_BY_LABEL[label] + [HUMAN_REQUEST] * (label == "neutral"))
            if random.random() < 0.5:
                reply = REFUSAL if label in ("dissatisfied", "abusive") else REPLY
                lines.append(common | {"speaker": "system", "text": reply})
            state = state | ({"hotel-day": "monday"} if "monday" in text else {})
            targets = {"gold_state": state, "gold_flags": ["wants_human"] * (text == HUMAN_REQUEST)}
            lines.append(common | {"speaker": "user", "text": text, "label": label} | targets)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def write_model():
    """Train and export a toy model, and record its events for a small corpus."""
    texts = [*chain(*TEXTS_BY_LABEL.values()), HUMAN_REQUEST, CONTEXT_DEPENDENT_TEXT, REPLY, REFUSAL]
    # With more than 255 tokens, the memory stores token ids in 16 bits, as a real model's does.
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"[unused{index}]" for index in range(256))]
    tokens += sorted(set(" ".join(texts).split()))
    tokenizer = transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    tokenizer.save_pretrained("encoder")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=128,
        initializer_range=0.2,
    )
    transformers.BertModel(config).save_pretrained("encoder")
    write_corpus(Path("train.jsonl"), 120)
    write_corpus(Path("dev.jsonl"), 40)
    Path("toy.toml").write_text(RECIPE)
    run_command("emowatch-trainer", "fit", "toy.toml")
    run_command("emowatch-trainer", "export", "runs/toy", FIXTURES / "model")
    shutil.copy("runs/toy/recipe.json", FIXTURES)

    write_corpus(FIXTURES / "corpus.jsonl", 8)
    turns = map(json.loads, (FIXTURES / "corpus.jsonl").read_text().splitlines())
    with Monitor(Settings(**get_monitor_settings()), clock=lambda: NOW) as monitor:
        write_json_lines("corpus_events.jsonl", monitor.observe(turns))


def get_monitor_settings():
    return {"model": FIXTURES / "model", "rules": FIXTURES / "rules.yaml", "track_slots": True}


def to_datetime(offset):
    return datetime.fromtimestamp(START + offset, UTC)


def make_turn(conversation_id, offset, speaker, text, flags=(), **fields):
    """Return an accepted turn whose id and Kafka offset are `offset`, and time `START + offset`."""
    fields = {"turn_id": f"t{offset}", "timestamp": to_datetime(offset)} | fields
    turn = Turn(conversation_id=conversation_id, speaker=speaker, text=text, **fields)
    origin = {"topic": "chats", "partition": 3, "offset": offset, "timestamp": START + offset + 0.25}
    return accept(turn, received=START + offset + 0.5, origin=origin, flags=flags)


def make_call(offset, texts, earlier_count):
    """Return an LLM call with alternating speakers, whose first `earlier_count` texts are fingerprints."""
    messages = [(("user", "system")[index % 2], text) for index, text in enumerate(texts)]
    return Call(
        conversation_id="llm",
        received=START + offset + 0.5,
        id=f"call-{offset}",
        earlier=[fingerprint(*message) for message in messages[:earlier_count]],
        turns=[make_turn("llm", offset + i, *message) for i, message in enumerate(messages[earlier_count:])],
        replied=True,
    )


TAGS = {"channel": "web"}
LLM_TEXTS = ["what is the address", REPLY, "a room on monday", REFUSAL, "still wrong", REFUSAL]
PUBLISHED_RECORDS = [
    make_turn("ended", 1, "user", "what a fool", tags={"channel": "app"}, state={"hotel-day": "friday"}),
    make_turn("ended", 2, "system", REPLY, timestamp=None),
    Ending(conversation_id="ended", received=START + 3, id="ending-1", timestamp=to_datetime(3)),
    make_turn("idle", 4, "user", "lovely thanks", tags=TAGS),
    Silence(conversation_id="idle", position=1),
]
EMBEDDED_RECORDS = [
    make_turn("open", 10, "system", REPLY, tags=TAGS),
    make_turn("open", 11, "user", "a room on monday", state={"hotel-day": "monday", "guests": [2, None]}),
    make_turn("open", 12, "user", "Book now", flags=("button",)),
    make_turn("open", 13, "user", "you fool"),
    make_turn("open", 14, "system", REFUSAL),
    make_turn("open", 15, "user", "that is wrong"),
    SlotChange(conversation_id="open", received=START + 16, id="slots-1", slots={"nights": 2}, reset=True),
    make_call(20, LLM_TEXTS[:4], earlier_count=2),
    make_turn("foreign", 30, "user", HUMAN_REQUEST),
    make_turn("foreign", 31, "user", "Здравствуйте, где мой заказ? Я жду его уже две недели."),
    make_turn("erased", 40, "user", "still wrong", end=True),
]
UNPUBLISHED_RECORDS = [
    make_turn("outbox", 50, "system", REFUSAL),
    make_turn("outbox", 51, "user", "you fool"),
]
NEXT_RECORDS = [
    make_turn("open", 100, "user", CONTEXT_DEPENDENT_TEXT),
    make_turn("open", 101, "user", "lovely thanks"),
    make_turn("open", 102, "user", "you fool"),
    make_turn("open", 103, "system", REPLY, end=True),
    make_call(110, LLM_TEXTS, earlier_count=2),
    make_turn("foreign", 120, "system", REPLY),
    make_turn("ended", 130, "user", "thanks so much"),
    make_turn("outbox", 140, "user", CONTEXT_DEPENDENT_TEXT),
]


def fail_to_publish(events):
    raise ConnectionError


@contextmanager
def open_service(store_settings, now):
    """Yield the released dashboard service and an HTTP client for it, with the clock fixed at `now`."""
    service = Service(Settings(**get_monitor_settings(), **store_settings), clock=lambda: now)
    with TestClient(create_app(service), "http://127.0.0.1", client=("127.0.0.1", 1)) as client:
        while not service.follower.loaded:
            client.portal.call(service.follower.step)
        yield service, client
    service.desk.close()


def populate_store(store_settings):
    """Fill an empty store, and write the events and HTTP responses that describe it."""
    with open_service(store_settings, NOW - 300) as (service, _):
        monitor = service.scoring.monitor
        events = monitor.process(PUBLISHED_RECORDS, lambda events: None).events
        events += monitor.process(EMBEDDED_RECORDS).events
        with suppress(ConnectionError):
            monitor.process(UNPUBLISHED_RECORDS, fail_to_publish)
        service.desk.set_bookmark("webhook:support", 3)
    write_json_lines("events.jsonl", events)

    with open_service(store_settings, NOW) as (service, client):
        for conversation_id, status in [("open", "acknowledged"), ("ended", "closed"), ("ended", "false")]:
            alert_id = client.get(f"/v1/conversations/{conversation_id}").json()["alerts"][0]["id"]
            review = {"status": status, "name": "Ana", "note": f"Set to {status}"}
            client.post(f"/v1/alerts/{alert_id}/reviews", json=review).raise_for_status()
        correction = {"conversation_id": "open", "turn_id": "t15", "label": "fearful", "name": "Ben"}
        client.post("/v1/corrections", json=correction).raise_for_status()
        client.delete("/v1/conversations/erased").raise_for_status()

        paths = [f"/v1/conversations/{conversation_id}" for conversation_id in CONVERSATION_IDS]
        paths += [
            "/v1/conversations?state=all",
            "/v1/alerts",
            "/v1/corrections",
            "/v1/trends?days=1&by=channel",
        ]
        write_json("responses.json", {path: client.get(path).raise_for_status().json() for path in paths})
        (FIXTURES / "corrections.jsonl").write_text(client.get("/v1/corrections.jsonl").text)
        write_json("openapi.json", client.get("/openapi.json").raise_for_status().json())
        check_field_coverage(service.desk.dossiers(CONVERSATION_IDS, 100).values())


def check_field_coverage(snapshots):
    """Check that every stored field but `format` has a non-default value in one of `snapshots`."""
    states = [Head.from_json(snapshot.head) for snapshot in snapshots]
    rule_states = [rule_state for state in states for rule_state in state.watches.values()]
    instances_by_class = {
        Head: states,
        History: [state.history for state in states],
        Mood: [state.mood for state in states],
        Watch: rule_states,
        Episode: [rule_state.episode for rule_state in rule_states if rule_state.episode],
        Entry: [Entry.from_json(body) for snapshot in snapshots for body in snapshot.entries],
        LoggedAlert: [LoggedAlert.from_json(body) for snapshot in snapshots for _, body in snapshot.alerts],
        Review: [Review.from_json(body) for snapshot in snapshots for body in snapshot.reviews],
        Correction: [Correction.from_json(body) for one in snapshots for body in one.corrections.values()],
    }
    for record_class, instances in instances_by_class.items():
        for field in dataclasses.fields(record_class):
            has_factory = field.default_factory is not dataclasses.MISSING
            default = field.default_factory() if has_factory else field.default
            is_covered = any(getattr(instance, field.name) != default for instance in instances)
            assert is_covered or field.name == "format", (
                f"{record_class.__name__}.{field.name} is {default!r}"
            )


def dump_redis(client):
    """Return each key's type, TTL in seconds (-1 for none) and value. Bytes are decoded as Latin-1."""
    readers = {
        "string": client.get,
        "hash": client.hgetall,
        "list": lambda key: client.lrange(key, 0, -1),
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
    }
    return {
        key: {"type": client.type(key), "ttl": client.ttl(key), "value": readers[client.type(key)](key)}
        for key in sorted(client.keys())
    }


def write_stores():
    socket_path = Path("redis.sock").resolve()
    command = ["redis-server", "--port", "0", "--unixsocket", socket_path, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while not socket_path.exists() and server.poll() is None:
                time.sleep(0.05)
            populate_store({"redis": f"unix://{socket_path}"})
            client = redis.Redis(unix_socket_path=str(socket_path), encoding="latin-1", decode_responses=True)
            write_json("redis.json", dump_redis(client))
        finally:
            server.terminate()

    populate_store({"data_dir": Path("store")})
    shutil.copy("store/conversations.sqlite", FIXTURES)
    with open_service({"data_dir": Path("store")}, NOW) as (service, _):
        outcome = service.scoring.monitor.process(NEXT_RECORDS, lambda events: None)
    write_json_lines("unpublished_events.jsonl", outcome.recovered)
    write_json_lines("next_events.jsonl", outcome.events)
    write_json_lines("records.jsonl", PUBLISHED_RECORDS + EMBEDDED_RECORDS + UNPUBLISHED_RECORDS)
    write_json_lines("next_records.jsonl", NEXT_RECORDS)
    write_json_lines("dead_letters.jsonl", [DeadLetter.of_turn(PUBLISHED_RECORDS[0], "the model failed")])


def write_help_texts():
    (FIXTURES / "help").mkdir()
    for program, app in [("emowatch", cli.app), ("emowatch-trainer", trainer_cli.app)]:
        for words in [[program], *([program, name] for name in get_command(app).commands)]:
            lines = run_command(*words, "--help").splitlines()
            (FIXTURES / "help" / f"{'.'.join(words)}.txt").write_text(
                "".join(f"{x.rstrip()}\n" for x in lines)
            )


def main():
    print(f"Writing {FIXTURES} with {emowatch.__file__} and {trainer_cli.__file__}")
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    (FIXTURES / "rules.yaml").write_text(RULES)
    write_json("settings.json", [f"EMOWATCH_{name.upper()}" for name in Settings.model_fields])
    write_help_texts()
    with tempfile.TemporaryDirectory() as work_directory, chdir(work_directory):
        write_model()
        write_stores()


if __name__ == "__main__":
    main()
