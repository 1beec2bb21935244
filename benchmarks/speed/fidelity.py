"""Compares the int8 model's weighted F1 with its float export's, and its labels with those in float16."""

import json
import sys
from pathlib import Path

from benchmarks.speed import workloads
from emowatch import Monitor
from emowatch.model.onnx_engine import OnnxEngine
from emowatch.model.onnx_sessions import CPU, GPU
from emowatch_trainer.corpora.schema import read_corpus
from emowatch_trainer.evaluation.evaluate import evaluate_predictions
from emowatch_trainer.evaluation.predict import predict_turns

FLOAT16_SAMPLE_STRIDE = 5
"""Float16 is slow on a CPU, so labels are compared on only one dialogue in this many."""


def predict_labels(engine, dialogues):
    with Monitor(engine=engine) as monitor:
        events = monitor.observe(workloads.flatten_dialogues(dialogues))
    return [event.emotion for event in events if event.type == "emotion"]


def main(corpus_path, dialogue_count, float_model_directory=None):
    dialogues = read_corpus(Path(corpus_path))[: int(dialogue_count)]
    model_directory = workloads.get_model_directory()
    float16_engine = OnnxEngine(model_directory)
    if not float16_engine.device.half:
        float16_cpu = GPU._replace(provider=CPU.provider, tokens_per_run=CPU.tokens_per_run)
        float16_engine = OnnxEngine(model_directory, device=float16_cpu)
    sample = dialogues[::FLOAT16_SAMPLE_STRIDE]
    int8_labels = predict_labels(OnnxEngine(model_directory, device=CPU), sample)
    float16_labels = predict_labels(float16_engine, sample)
    matches = [first == second for first, second in zip(int8_labels, float16_labels, strict=True)]
    results = {"label_count": len(matches), "agreement": sum(matches) / len(matches)}
    if float_model_directory:
        for precision, directory in (("int8", model_directory), ("float", Path(float_model_directory))):
            metrics = evaluate_predictions(dialogues, predict_turns(directory, dialogues))
            results[precision] = 100 * metrics["emotions"]["weighted_f1"]
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
