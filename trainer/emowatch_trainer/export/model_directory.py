"""Exports a run as a model directory that emowatch can serve."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from emowatch.errors import ModelError
from emowatch.model.manifest import (
    GRAPH_FILE,
    LANGUAGE_BIAS_KEY,
    MANIFEST_FILE,
    TOKENIZER_FILE,
    EmotionLabel,
    Manifest,
)
from emowatch.model.triton_engine import write_entry_point
from emowatch_trainer.corpora import catalogue
from emowatch_trainer.corpora.splits import build_evaluation_set
from emowatch_trainer.data.examples import tokenize_corpus
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.export.calibration import calibrate_heads
from emowatch_trainer.export.licences import describe_licence
from emowatch_trainer.export.onnx_export import ExportWrapper, export_graph
from emowatch_trainer.export.restore import write_architecture_config
from emowatch_trainer.lineage import LINEAGE_FILE, read_run_lineage
from emowatch_trainer.runs import TrainingRun, copy_backend_tokenizer


def export_model(
    run_directory: Path,
    output_directory: Path,
    corpora_directory: Path,
    int8: bool = True,
    name: str | None = None,
    bias: Mapping[str, float] | None = None,
) -> Manifest:
    """Write the run in `run_directory` to `output_directory` as a model, and return its manifest.

    The model is calibrated on the recipe's dev corpora in `corpora_directory`, with `bias` as in
    `calibrate_heads`, and is quantized if `int8` is true. `name` defaults to the recipe's name.

    Raises:
        TrainerError: `run_directory` does not contain a finished run, or a dev corpus is missing.
    """
    run = TrainingRun.load(run_directory)
    dev_dialogues = []
    for corpus_name in run.recipe.dev:
        dev_set = build_evaluation_set(catalogue.load_corpus(corpus_name, corpora_directory))
        dev_dialogues += tokenize_corpus(dev_set.dialogues, run.chunker)
    calibrations = calibrate_heads(run, dev_dialogues, bias or {})
    wrapper = ExportWrapper(run.model.cpu(), calibrations).eval()
    graph = export_graph(wrapper, len(run.slots), int8, dev_dialogues)
    tokenizer = copy_backend_tokenizer(run.tokenizer).to_str().encode()
    lineage = read_run_lineage(run_directory)
    manifest = Manifest(
        name=name or run.recipe.name,
        version=hashlib.sha256(graph + tokenizer).hexdigest()[:8],
        architecture=run.recipe.model.architecture,
        labels=[
            EmotionLabel(emotion.name, emotion.valence, emotion.mood, emotion.severity)
            for emotion in run.recipe.labels.emotions
        ],
        heads=run.model.head_names,
        languages=run.recipe.languages,
        max_tokens=run.recipe.model.max_tokens,
        licence=describe_licence(lineage.sources),
        data=lineage.sources,
        calibration={head: calibration._asdict() for head, calibration in calibrations.items()}
        | _group_language_bias(bias or {}),
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / GRAPH_FILE).write_bytes(graph)
    (output_directory / TOKENIZER_FILE).write_bytes(tokenizer)
    (output_directory / MANIFEST_FILE).write_text(manifest.to_json(), encoding="utf-8")
    write_entry_point(output_directory)
    write_architecture_config(run, output_directory)
    lineage.write(output_directory / LINEAGE_FILE)
    return manifest


def _group_language_bias(bias: Mapping[str, float]) -> dict[str, Any]:
    """Return the manifest's entry for the keys of `bias` that have the form `LANGUAGE:EMOTION`, if any."""
    by_language: dict[str, dict[str, float]] = {}
    for key, value in bias.items():
        language, _, emotion = key.rpartition(":")
        if language:
            by_language.setdefault(language, {})[emotion] = value
    return {LANGUAGE_BIAS_KEY: by_language} if by_language else {}


@contextmanager
def stage_model_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary path whose files move to `output_directory` if the block raises no exception.

    Raises:
        TrainerError: `output_directory` is not empty and is not a model directory.
    """
    if output_directory.exists() and any(output_directory.iterdir()):
        try:
            Manifest.load(output_directory)
        except ModelError:
            raise TrainerError(
                f"{output_directory} is not empty and is not a model directory: use a new or empty directory"
            ) from None
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory) / "model"
        yield staging_directory
        if output_directory.exists():
            for file in list(staging_directory.iterdir()):
                file.replace(output_directory / file.name)
        else:
            staging_directory.rename(output_directory)
