"""The float16 graph that a GPU runs, checked on a CPU."""

from itertools import zip_longest

import onnx
import pytest

from emowatch.model import onnx_sessions, precision
from emowatch.model.engine import InferenceInput
from emowatch.model.manifest import GRAPH_FILE, get_default_model_directory
from emowatch.model.onnx_engine import OnnxEngine
from emowatch.model.onnx_sessions import CPU, GPU
from emowatch_trainer.corpora import synthetic

# Some of the kernels that onnxruntime-gpu 1.32 registers for CUDA at opset 23, by their first input's type
# (for Where, its second's). To add one, look it up in `get_all_opkernel_def()` or docs/OperatorKernels.md.
DATA_MOVEMENT = (
    "Cast Concat Expand Gather GatherElements Identity Reshape Shape Slice Split Squeeze Transpose Unsqueeze"
)
ARITHMETIC = "Add Div Equal Greater Max Mul ReduceMax Sub Where"
LAYERS = "Attention Gelu Gemm LayerNormalization MatMul Sigmoid Softmax Tanh"
# CastLike becomes a Cast when the graph is loaded.
OPERATOR_ALLOWLIST = {
    "FLOAT16": f"{DATA_MOVEMENT} {ARITHMETIC} {LAYERS}",
    "FLOAT": f"{DATA_MOVEMENT} Sigmoid Softmax",
    "DOUBLE": f"{DATA_MOVEMENT} CastLike Pad",
    "INT64": f"{DATA_MOVEMENT} {ARITHMETIC} ConstantOfShape Range",
    "BOOL": DATA_MOVEMENT,
}


def find_operators_outside_allowlist(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    typed_operators = {
        (node.op_type, onnx.TensorProto.DataType.Name(types.get(node.input[node.op_type == "Where"], 0)))
        for node in graph.node
    }
    return {
        operator
        for operator, input_type in typed_operators
        if operator not in OPERATOR_ALLOWLIST.get(input_type, "").split()
    }


def test_float16_graph_uses_only_allowlisted_operators():
    int8_graph = onnx.load(get_default_model_directory() / GRAPH_FILE)
    assert precision.INT8_MATMUL in find_operators_outside_allowlist(int8_graph)
    float16_graph = precision.to_float16(int8_graph)
    onnx.checker.check_model(float16_graph, full_check=True)
    assert [opset.version for opset in float16_graph.opset_import if not opset.domain] == [23]
    assert find_operators_outside_allowlist(float16_graph) == set()


def predict_labels(engine, dialogues):
    labels, memories = [], [b""] * len(dialogues)
    for time_step in zip_longest(*dialogues):
        active_turns = [(index, turn) for index, turn in enumerate(time_step) if turn]
        results = engine.step(
            [InferenceInput(turn.text, turn.speaker, (), memories[index]) for index, turn in active_turns]
        )
        for (index, turn), (heads, memory) in zip(active_turns, results, strict=True):
            memories[index] = memory
            assert sum(heads["emotion"]) == pytest.approx(1, abs=1e-4)
            if turn.speaker == "user":
                labels.append(heads["emotion"].index(max(heads["emotion"])))
    return labels


def test_float16_labels_agree_with_int8_on_99_percent_of_turns():
    dialogues = synthetic.load_part("dialogues")[::3] + synthetic.load_part("dev")[::3]
    int8_labels = predict_labels(OnnxEngine(get_default_model_directory(), 1, CPU), dialogues)
    float16_labels = predict_labels(
        OnnxEngine(
            get_default_model_directory(),
            1,
            GPU._replace(provider=CPU.provider, width_step=8, tokens_per_run=512),
        ),
        dialogues,
    )
    assert len(int8_labels) > 500
    assert len(set(int8_labels)) > 4
    label_pairs = zip(int8_labels, float16_labels, strict=True)
    assert sum(expected == actual for expected, actual in label_pairs) >= 0.99 * len(int8_labels)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_in_process_engine_logs_its_fallback_to_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(onnx_sessions, "GPU", GPU._replace(provider="AbsentExecutionProvider"))
    monkeypatch.setattr(
        "onnxruntime.get_available_providers", lambda: [onnx_sessions.GPU.provider, CPU.provider]
    )
    turn = InferenceInput("No, I said Friday.", "user", (), b"")
    assert OnnxEngine(get_default_model_directory(), 1).step([turn]) == OnnxEngine(
        get_default_model_directory(), 1, CPU
    ).step([turn])
    assert "runs on the CPU, because AbsentExecutionProvider could not start" in caplog.text
