"""A model's graph in another precision, derived from the weights that its model directory holds.

An int8 graph holds a parameter `P` in one of three ways. The trainer's quantization writes them.

- A MatMul's weights: int8 `P`, transposed, with a scale for each output. Its input is smoothed by
  a factor for each channel, then rounded, and `P` compensates for those factors.
- An embedding table: int8 `P`, with a scale for each row.
- Anything else: `P` itself, in half or full precision.

It needs the `onnx` package, which serving on a CPU does not.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

ROW_SCALES = ":rows"
INT8_MATMUL = "MatMulIntegerToFloat"

Weights = dict[str, NDArray[Any]]


def get_weights(model: onnx.ModelProto) -> Weights:
    """Return the initializers of `model` by name."""
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def rebuild_graph(
    model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto], weights: Mapping[str, NDArray[Any]]
) -> onnx.ModelProto:
    """Return a graph with the inputs and outputs of `model`, and the `nodes` and `weights` that it needs."""
    required_names = {output.name for output in model.graph.output}
    required_nodes = []
    for node in reversed(list(nodes)):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            required_nodes.append(node)
    tensors = [
        numpy_helper.from_array(array, name) for name, array in weights.items() if name in required_names
    ]
    graph = helper.make_graph(
        required_nodes[::-1], model.graph.name, model.graph.input, model.graph.output, tensors
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def to_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` in float32, each parameter with the name and shape that it had in training."""
    stored_weights = get_weights(model)
    weights = dict(stored_weights)
    for name, array in stored_weights.items():
        if name + ROW_SCALES in stored_weights:
            weights[name] = array * stored_weights[name + ROW_SCALES]
        elif array.dtype == np.float16:
            weights[name] = array.astype(np.float32)

    producers = {output: node for node in model.graph.node for output in node.output}
    nodes = []
    for node in model.graph.node:
        if node.op_type == INT8_MATMUL:
            quantized_input, name, _, column_scales, *_, bias = node.input
            source, smoothing = producers[producers[quantized_input].input[0]].input
            weights[name] = (
                stored_weights[name].T * stored_weights[column_scales][:, None] * stored_weights[smoothing]
            )
            (result,) = node.output
            nodes += [
                helper.make_node("Transpose", [name], [f"{result}:weights"]),
                helper.make_node("MatMul", [source, f"{result}:weights"], [f"{result}:product"]),
                helper.make_node("Add", [f"{result}:product", bias], [result]),
            ]
        elif node.op_type == "Mul" and node.input[1].endswith(ROW_SCALES):  # a table's rows, looked up
            nodes.append(helper.make_node("Identity", node.input[:1], node.output))
        else:
            nodes.append(node)
    return rebuild_graph(model, nodes, weights)


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` in float16, for a GPU, where ONNX Runtime would run int8 operators on the CPU.

    Input and output types are unchanged. Probabilities are computed in float32, so that they sum to 1.
    """
    model = to_float32(model)
    weights = {name: _cast_to_float16(array) for name, array in get_weights(model).items()}
    float32_type = TensorProto.FLOAT
    inputs = [value.name for value in model.graph.input if value.type.tensor_type.elem_type == float32_type]
    outputs = [value.name for value in model.graph.output if value.type.tensor_type.elem_type == float32_type]
    half_names = {name: f"{name}:half" for name in inputs + outputs}

    nodes = [helper.make_node("Cast", [name], [half_names[name]], to=TensorProto.FLOAT16) for name in inputs]
    output_nodes = {
        name: [helper.make_node("Cast", [half_names[name]], [name], to=float32_type)] for name in outputs
    }
    for node in model.graph.node:
        node.input[:] = [half_names.get(name, name) for name in node.input]
        if node.op_type in ("Softmax", "Sigmoid") and (name := node.output[0]) in outputs:
            output_nodes[name] = [
                helper.make_node("Cast", node.input, [f"{name}:logits"], to=float32_type),
                helper.make_node(node.op_type, [f"{name}:logits"], [name]),
            ]
            output_nodes[name][1].attribute.extend(node.attribute)
        node.output[:] = [half_names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == float32_type:
                attribute.i = TensorProto.FLOAT16
            elif attribute.t.data_type == float32_type:
                attribute.t.CopyFrom(
                    numpy_helper.from_array(_cast_to_float16(numpy_helper.to_array(attribute.t)))
                )
        nodes += _pad_as_float64(node) if node.op_type == "Pad" else [node]
    nodes += [node for final_nodes in output_nodes.values() for node in final_nodes]
    return rebuild_graph(model, nodes, weights)


def _pad_as_float64(pad: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return nodes that compute `pad` in float64, since CUDA has no kernel that pads integers."""
    (result,), source = pad.output, pad.input[0]
    value_indices = [index for index, name in enumerate(pad.input) if name and index in (0, 2)]
    casts = [
        helper.make_node("Cast", [pad.input[index]], [f"{result}:{index}"], to=TensorProto.DOUBLE)
        for index in value_indices
    ]
    for index in value_indices:
        pad.input[index] = f"{result}:{index}"
    pad.output[0] = f"{result}:padded"
    return [*casts, pad, helper.make_node("CastLike", [pad.output[0], source], [result])]


def _cast_to_float16(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype != np.float32:
        return array
    limit = np.finfo(np.float16).max  # a mask's "minus infinity" must stay finite
    return np.asarray(array.clip(-limit, limit), np.float16)
