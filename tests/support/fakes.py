"""A fake engine and a fake clock, for tests of logic that must not depend on the shipped model."""

import dataclasses
import zlib

from emowatch.errors import ModelChangedError
from emowatch.model.engine import InferenceResult
from emowatch.model.manifest import FLAG_HEADS, EmotionLabel, Manifest

LABELS = [
    EmotionLabel("neutral", "neutral", 0.0, 0),
    EmotionLabel("fearful", "negative", -0.5, 3),
    EmotionLabel("dissatisfied", "negative", -0.7, 4),
    EmotionLabel("apologetic", "negative", 0.0, 1),
    EmotionLabel("abusive", "negative", -1.0, 5),
    EmotionLabel("excited", "positive", 0.6, 2),
    EmotionLabel("satisfied", "positive", 0.8, 2),
]
MANIFEST = Manifest(
    name="fake",
    version="1",
    architecture="scripted",
    labels=LABELS,
    heads={
        "emotion": [label.name for label in LABELS],
        "valence": ["neutral", "negative", "positive"],
        "elicitor": ["none", "operator", "user", "event"],
        "conduct": ["polite", "impolite"],
        "forecast": ["risk"],
        "flags": ["wants_human", "self_harm", "safety_incident", "legal_threat", "cancellation"],
        "agent_flags": ["agent_abuse"],
        "slots": ["day", "people"],
    },
    languages=["en"],
    max_tokens=64,
    licence="none",
)
KEYWORD_EMOTIONS = {"idiot": "abusive", "wrong": "dissatisfied", "thanks": "satisfied", "scared": "fearful"}
FLAG_KEYWORDS = {
    "wants_human": "human",
    "self_harm": "pills",
    "safety_incident": "burned",
    "legal_threat": "chargeback",
    "cancellation": "unsubscribe",
    "agent_abuse": "idiot",
}


class FakeEngine:
    """An inference engine that scores turns by case-insensitive keywords.

    - A key of `KEYWORD_EMOTIONS`, or a label's name, gives that emotion about 0.97, or 0.45 with "maybe".
    - A value of `FLAG_KEYWORDS` sets its flag.
    - "sorry" gives a risk of 0.9, and "poison" makes the whole call raise.
    - The confidence's last digits depend on every earlier turn, which exposes a lost or duplicated turn.

    `calls` records the inputs of each call. Changing `served_manifest` simulates a model change.
    """

    provider = "FakeProvider"

    def __init__(self, manifest=MANIFEST):
        self._manifest = self.served_manifest = manifest
        self.calls = []

    @property
    def manifest(self):
        return self._manifest

    def set_served_version(self, version):
        """Make the next `step` raise `ModelChangedError` and switch to the model `version`."""
        self.served_manifest = dataclasses.replace(self.served_manifest, version=version)

    def step(self, inputs):
        if self.served_manifest is not self._manifest:
            self._manifest = self.served_manifest
            raise ModelChangedError(self._manifest.id)
        self.calls.append(list(inputs))
        return [self._score_input(inference_input) for inference_input in inputs]

    def _score_input(self, inference_input):
        text = inference_input.text.lower()
        version = self._manifest.version.encode() + b":"
        if "poison" in text:
            raise RuntimeError(f"cannot score {inference_input.text}")
        if inference_input.memory and not inference_input.memory.startswith(version):
            raise RuntimeError(f"the memory does not start with the version prefix {version!r}")
        checksum = zlib.crc32(
            inference_input.memory
            + repr((inference_input.text, inference_input.speaker, inference_input.slots)).encode()
        )
        label_names = self._manifest.heads["emotion"]
        emotions_by_keyword = KEYWORD_EMOTIONS | {name: name for name in reversed(label_names)}
        emotion = next(
            (
                name
                for keyword, name in emotions_by_keyword.items()
                if keyword in text and name in label_names
            ),
            label_names[0],
        )
        confidence = (0.45 if "maybe" in text else 0.97) + checksum % 100 / 10_000
        other_probability = (1 - confidence) / (len(label_names) - 1)
        valence = next(label.valence for label in self._manifest.labels if label.name == emotion)
        heads = {
            "emotion": [confidence if name == emotion else other_probability for name in label_names],
            "valence": [float(valence == name) for name in MANIFEST.heads["valence"]],
            "elicitor": [1.0, 0.0, 0.0, 0.0] if emotion == "neutral" else [0.0, 1.0, 0.0, 0.0],
            "conduct": [0.0, 1.0] if emotion == "abusive" else [1.0, 0.0],
            "forecast": [0.9 if "sorry" in text else 0.05],
            "slots": [0.9 if "friday" in text else 0.1, 0.1],
        }
        for head_name in FLAG_HEADS:
            flags = self._manifest.heads.get(head_name, [])
            heads[head_name] = [0.95 if FLAG_KEYWORDS[flag] in text else 0.01 for flag in flags]
        return InferenceResult(
            {name: heads[name] for name in self._manifest.heads}, version + checksum.to_bytes(4)
        )


class FakeClock:
    """A Unix time that changes only when a test sets `now`."""

    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now
