"""Gets a model's predictions for each turn of a corpus: from the monitor, a training run or saved events."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from emowatch import EmotionEvent, Event, Monitor, SatisfactionEvent
from emowatch.domain.events import parse_event
from emowatch.model.manifest import MANIFEST_FILE, Manifest
from emowatch.settings import Settings
from emowatch_trainer.corpora.schema import PICKED_TAG, Dialogue, get_label_set
from emowatch_trainer.errors import TrainerError, format_validation_error
from emowatch_trainer.evaluation.metrics import Array
from emowatch_trainer.labels import EMOWOZ_NAMES, FLAGS
from emowatch_trainer.progress import track_progress

_DIALOGUES_PER_BATCH = 64


class Predictions(NamedTuple):
    """A model's outputs, with a row for each turn of a corpus."""

    emotion: Array
    """The probabilities of `emotion_names`. An unsupported turn has zeros."""
    risk: Array
    """NaN where there is no forecast."""
    slots: list[set[str] | None]
    flags: list[set[str]]
    """The user flags on user turns, and the agent flags on system turns."""
    is_unsupported: Array
    """Whether the turn's event has the flag `unsupported_language`. No metric counts such a turn."""
    emotion_names: Sequence[str] = tuple(EMOWOZ_NAMES)

    def list_top_emotions(self) -> list[str]:
        """Return the most probable emotion of each row."""
        return [self.emotion_names[index] for index in self.emotion.argmax(-1)]

    def select_rows(self, rows: Sequence[int]) -> "Predictions":
        """Return the predictions at the indices `rows`."""
        return self._replace(
            emotion=self.emotion[rows],
            risk=self.risk[rows],
            slots=[self.slots[row] for row in rows],
            flags=[self.flags[row] for row in rows],
            is_unsupported=self.is_unsupported[rows],
        )


def predict_turns(model_path: Path, dialogues: Sequence[Dialogue]) -> Predictions:
    """Return the predictions of `model_path` for the turns of `dialogues`.

    `model_path` is a model directory, a run directory, or the output of `emowatch analyze --json` for these
    turns. A run has no language detection, so it scores every turn.

    Raises:
        TrainerError: The model has another label set, or the events do not match the turns.
    """
    if model_path.is_file():
        if any(PICKED_TAG in turn.tags for dialogue in dialogues for turn in dialogue):
            raise TrainerError(
                f"{model_path} is a file of events, which can't be matched with the turns of a sheet or of "
                "corrections, and doesn't record its model's training data: specify the model's directory"
            )
        return _convert_events(_read_events(model_path), dialogues)
    if (model_path / MANIFEST_FILE).is_file():
        get_label_set(dialogues, Manifest.load(model_path).heads["emotion"])
        return _convert_events(_score_with_monitor(model_path, dialogues), dialogues)
    return predict_with_run(model_path, dialogues)


def _score_with_monitor(model_directory: Path, dialogues: Sequence[Dialogue]) -> Iterator[Event]:
    # `model_construct` ignores the environment, which can name a production store or another model.
    monitor = Monitor(Settings.model_construct(model=model_directory, track_slots=True))
    batch_starts = range(0, len(dialogues), _DIALOGUES_PER_BATCH)
    for start in track_progress(batch_starts, f"Scoring with {model_directory}"):
        yield from monitor.observe(
            turn for dialogue in dialogues[start : start + _DIALOGUES_PER_BATCH] for turn in dialogue
        )


def _read_events(path: Path) -> Iterator[Event]:
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                yield parse_event(line)
            except ValidationError as error:
                raise TrainerError(
                    f"{path}, line {line_number}, is not an event: {format_validation_error(error)}"
                ) from error


def _convert_events(events: Iterable[Event], dialogues: Sequence[Dialogue]) -> Predictions:
    """Match `events` with the turns of `dialogues`, by conversation id, speaker and order."""
    queues: dict[tuple[str, str], deque[EmotionEvent | SatisfactionEvent]] = defaultdict(deque)
    model_emotions = None
    for event in events:
        if isinstance(event, EmotionEvent):
            queues[event.conversation_id, "user"].append(event)
            model_emotions = model_emotions or event.probabilities or None
        elif isinstance(event, SatisfactionEvent):
            queues[event.conversation_id, "system"].append(event)
    has_system_events = any(speaker == "system" for _, speaker in queues)

    turns = [turn for dialogue in dialogues for turn in dialogue]
    emotion_names = get_label_set(dialogues, model_emotions).names
    predictions = Predictions(
        emotion=np.zeros((len(turns), len(emotion_names))),
        risk=np.full(len(turns), np.nan),
        slots=[None] * len(turns),
        flags=[set() for _ in turns],
        is_unsupported=np.zeros(len(turns), bool),
        emotion_names=emotion_names,
    )
    for row, turn in enumerate(turns):
        if turn.speaker == "system" and not has_system_events:
            continue
        if not (queue := queues[turn.conversation_id, turn.speaker]):
            raise TrainerError(f"a {turn.speaker} turn of conversation {turn.conversation_id!r} has no event")
        turn_event = queue.popleft()
        predictions.flags[row] = set(turn_event.flags) & set(FLAGS)
        if "unsupported_language" in turn_event.flags:
            predictions.is_unsupported[row] = True
        elif isinstance(turn_event, SatisfactionEvent):
            predictions.risk[row] = np.nan if turn_event.risk is None else turn_event.risk
        else:
            # A turn without an emotion for any other reason raises no alert, which is equivalent to neutral.
            probabilities = turn_event.probabilities or {"neutral": 1}
            predictions.emotion[row] = [probabilities.get(name, 0) for name in emotion_names]
            if turn_event.tracked_slots is not None:
                predictions.slots[row] = set(turn_event.tracked_slots)
    return predictions


def predict_with_run(
    run_directory: Path, dialogues: Sequence[Dialogue], flag_bias: Mapping[str, float] | None = None
) -> Predictions:
    """Return the uncalibrated predictions of the run in `run_directory` for the turns of `dialogues`.

    `flag_bias` is added to the logits of the flags that it names.
    """
    from emowatch_trainer.data.examples import tokenize_corpus
    from emowatch_trainer.runs import TrainingRun

    run = TrainingRun.load(run_directory)
    get_label_set(dialogues, run.recipe.labels.names)
    logits = run.compute_logits(tokenize_corpus(dialogues, run.chunker))
    turns = [turn for dialogue in dialogues for turn in dialogue]

    def list_positive_names(head: str) -> list[set[str]]:
        if head not in logits:
            return [set() for _ in turns]
        names = run.model.head_names[head]
        bias = logits[head].new_tensor([(flag_bias or {}).get(name, 0.0) for name in names])
        return [set(compress(names, row)) for row in (logits[head] + bias > 0).tolist()]

    flags = {"user": list_positive_names("flags"), "system": list_positive_names("agent_flags")}
    has_forecast = "forecast" in logits
    return Predictions(
        emotion=logits["emotion"].softmax(-1).numpy(),
        risk=logits["forecast"][:, 0].sigmoid().numpy() if has_forecast else np.full(len(turns), np.nan),
        slots=[*list_positive_names("slots")] if "slots" in logits else [None] * len(turns),
        flags=[flags[turn.speaker][row] for row, turn in enumerate(turns)],
        is_unsupported=np.zeros(len(turns), bool),
        emotion_names=run.recipe.labels.names,
    )
