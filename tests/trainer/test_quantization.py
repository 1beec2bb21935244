"""Int8 quantization of one linear layer whose input has outlier channels, as an encoder's activations do."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from emowatch.model import precision
from emowatch.model.onnx_sessions import open_session
from emowatch_trainer.export.quantization import quantize_graph
from emowatch_trainer.export.weights import load_float_weights

VOCABULARY_SIZE, WIDTH = 400, 64


@pytest.fixture(scope="module")
def parameters():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(WIDTH, WIDTH))
    gain = np.where(np.arange(WIDTH) < 2, 40, 1)
    arrays = {
        "words": random.normal(size=(VOCABULARY_SIZE, WIDTH)),
        "gain": gain,
        "weight": matrix / gain,
        "bias": random.normal(size=WIDTH),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


@pytest.fixture(scope="module")
def graphs(parameters):
    nodes = [
        helper.make_node("Gather", ["model.words", "ids"], ["words"]),
        helper.make_node("Mul", ["words", "model.gain"], ["activations"]),
        helper.make_node("Transpose", ["model.weight"], ["transposed"]),
        helper.make_node("MatMul", ["activations", "transposed"], ["product"]),
        helper.make_node("Add", ["product", "model.bias"], ["result"]),
        helper.make_node("Identity", ["history"], ["next_history"]),
        helper.make_node("Identity", ["state"], ["next_state"]),
    ]
    inputs = [
        helper.make_tensor_value_info("ids", TensorProto.INT64, ["rows", "tokens"]),
        helper.make_tensor_value_info("history", TensorProto.INT64, [1, 1]),
        helper.make_tensor_value_info("state", TensorProto.FLOAT, [1, 1]),
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("result", "next_history", "next_state")]
    tensors = [numpy_helper.from_array(array, f"model.{name}") for name, array in parameters.items()]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "toy", inputs, outputs, tensors)
    float_graph = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return float_graph, quantize_graph(float_graph, [[(list(range(300)), True)]])


def run_graph(graph, ids):
    inputs = {
        "ids": np.array(ids),
        "history": np.zeros((1, 1), np.int64),
        "state": np.zeros((1, 1), np.float32),
    }
    return open_session(graph.SerializeToString()).run(["result"], inputs)[0]


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_outlier_channels_keep_the_error_small_on_tokens_outside_the_calibration_set(graphs):
    float_graph, int8_graph = graphs
    unseen_ids = [list(range(300, VOCABULARY_SIZE))]
    assert precision.INT8_MATMUL in [node.op_type for node in int8_graph.graph.node]
    assert (
        0
        < compute_relative_error(run_graph(int8_graph, unseen_ids), run_graph(float_graph, unseen_ids))
        < 0.08
    )


def test_sum_of_two_products_fits_int16_on_cpus_without_vnni(graphs):
    weights = precision.get_weights(graphs[1])["model.weight"]
    assert weights.dtype == np.int8
    assert 2 * 255 * np.abs(weights.astype(int)).max() < 2**15


@pytest.mark.parametrize(("graph_index", "tolerance"), [(0, 0), (1, 0.03)], ids=["float", "int8"])
def test_every_parameter_is_restored_under_its_name(parameters, graphs, tmp_path, graph_index, tolerance):
    onnx.save(graphs[graph_index], tmp_path / "model.onnx")
    weights = load_float_weights(tmp_path / "model.onnx")
    assert weights.keys() == parameters.keys()
    assert (
        max(compute_relative_error(weights[name].numpy(), array) for name, array in parameters.items())
        <= tolerance
    )
