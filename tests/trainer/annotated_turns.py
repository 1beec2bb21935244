"""Builds annotated turns and predictions for the tests of evaluation and fine-tuning."""

import numpy as np

from emowatch_trainer.corpora.schema import CorpusTurn
from emowatch_trainer.evaluation.predict import Predictions
from emowatch_trainer.labels import EMOWOZ_NAMES


def make_sampled_turn(conversation_id, label, picked="random", text="hi", **fields):
    """Return a user turn with `label` and the tag `picked`. `fields` override or add other fields."""
    defaults = {"conversation_id": str(conversation_id), "speaker": "user", "tags": {"picked": picked}}
    return CorpusTurn(text=text, label=label, **defaults | fields)


def make_predictions(emotions, risk=np.nan, flags=None):
    """Return predictions with probability 1 for each of `emotions`. None is an unsupported language."""
    return Predictions(
        emotion=np.array([[name == emotion for name in EMOWOZ_NAMES] for emotion in emotions], float),
        risk=np.full(len(emotions), risk),
        slots=[None] * len(emotions),
        flags=flags or [set()] * len(emotions),
        is_unsupported=np.array([emotion is None for emotion in emotions]),
    )
