"""Rewrites of an exported graph that preserve its semantics."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from emowatch.model.precision import Weights


def simplify_nodes(graph: onnx.GraphProto, weights: Weights) -> list[onnx.NodeProto]:
    """Return the nodes of `graph`, whose initializers are `weights`, rewritten for ONNX Runtime.

    Reshapes that cancel out become `Identity`, sums over tokens become `MatMul`, and attention masks are
    expanded.
    """
    types = {value.name: value.type.tensor_type for value in graph.value_info}
    reshape_sources: dict[str, str] = {}
    nodes = []
    for node in graph.node:
        output_name = node.output[0]
        if node.op_type == "Reshape":
            source = reshape_sources[output_name] = reshape_sources.get(node.input[0], node.input[0])
            if (
                source in types
                and output_name in types
                and _have_same_shape(types[source], types[output_name])
            ):
                node = helper.make_node("Identity", [source], [output_name])
        elif node.op_type == "ReduceSum" and list(weights.get(node.input[-1], ())) == [1]:
            input_type, output_type = types.get(node.input[0]), types.get(output_name)
            if (
                input_type
                and output_type
                and input_type.elem_type == TensorProto.FLOAT
                and len(input_type.shape.dim) == 3
            ):
                nodes += _rewrite_sum_as_matmul(node, keep_axis=len(output_type.shape.dim) == 3)
                continue
        elif node.op_type == "Attention" and any(node.input[3:4]):
            mask_type = types.get(node.input[3])
            if not mask_type or mask_type.shape.dim[-2].dim_value == 1:
                nodes += _expand_attention_mask(node)
        nodes.append(node)
    return nodes


def _expand_attention_mask(attention: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return nodes that expand the mask of `attention` along the query axis, and connect it to their output.

    ONNX Runtime does not broadcast a mask along that axis.
    """
    name, mask = attention.output[0], attention.input[3]
    attention.input[3] = f"{name}:mask"
    return [
        helper.make_node("Shape", attention.input[:1], [f"{name}:queries"], start=-2, end=-1),
        helper.make_node("Constant", [], [f"{name}:keys"], value_ints=[1]),
        helper.make_node("Concat", [f"{name}:queries", f"{name}:keys"], [f"{name}:shape"], axis=0),
        helper.make_node("Expand", [mask, f"{name}:shape"], [f"{name}:mask"]),
    ]


def _have_same_shape(first: onnx.TypeProto.Tensor, second: onnx.TypeProto.Tensor) -> bool:
    return (
        first.HasField("shape")
        and first.shape == second.shape
        and all(dimension.WhichOneof("value") for dimension in first.shape.dim)
    )


def _rewrite_sum_as_matmul(node: onnx.NodeProto, keep_axis: bool) -> list[onnx.NodeProto]:
    """Return nodes that compute the sum of `node` as a `MatMul` with a vector of ones.

    `ReduceSum` uses another summation order at a batch size of 1, so results would depend on the batch.
    """
    (source, axes), (output_name,) = node.input, node.output
    fill_value = numpy_helper.from_array(np.ones(1, np.float32))
    return [
        helper.make_node("Shape", [source], [f"{output_name}:tokens"], start=1, end=2),
        helper.make_node(
            "ConstantOfShape", [f"{output_name}:tokens"], [f"{output_name}:ones"], value=fill_value
        ),
        helper.make_node("MatMul", [f"{output_name}:ones", source], [f"{output_name}:sum"]),
        helper.make_node("Unsqueeze", [f"{output_name}:sum", axes], [output_name])
        if keep_axis
        else helper.make_node("Identity", [f"{output_name}:sum"], [output_name]),
    ]
