"""Quantizes a float graph to int8, with static scales.

Dynamic scales are computed over a whole batch, so a turn's result would depend on the other turns in it.
`emowatch.model.precision` describes how the weights are stored, and reads them back.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper
from torch import Tensor

from emowatch.model import precision
from emowatch.model.onnx_sessions import open_session
from emowatch.model.precision import INT8_MATMUL, ROW_SCALES, Weights
from emowatch_trainer.export.weights import PARAMETER_PREFIX

CalibrationDialogue = Sequence[tuple[list[int], bool]]
"""A dialogue: each turn's token ids, and whether it is a user turn."""

# Without VNNI, a CPU sums two products in a signed 16-bit integer. At most 2 × 255 × 64 fits in it.
_MAX_WEIGHT = 64
_ACTIVATION_RANGE_MARGIN = 1.15
_MIN_MATRIX_DIMENSION = 16
_CALIBRATION_TOKEN_COUNT = 16_000
_GPTQ_DAMPING = 0.01
_GPTQ_BLOCK_SIZE = 128


class _LinearLayer(NamedTuple):
    """The names of the values in `input @ weight.T + bias`."""

    input_name: str
    weight_name: str
    bias_name: str


@dataclass
class _ActivationStatistics:
    """Each channel's range, and the second-moment matrix, of a linear layer's inputs."""

    minimum: Tensor
    maximum: Tensor
    moments: Tensor

    @classmethod
    def from_rows(cls, rows: Tensor) -> "_ActivationStatistics":
        return cls(rows.amin(0), rows.amax(0), rows.T @ rows)

    def __add__(self, other: "_ActivationStatistics") -> "_ActivationStatistics":
        return _ActivationStatistics(
            torch.minimum(self.minimum, other.minimum),
            torch.maximum(self.maximum, other.maximum),
            self.moments + other.moments,
        )


def quantize_graph(model: onnx.ModelProto, dialogues: Iterable[CalibrationDialogue]) -> onnx.ModelProto:
    """Return a quantized copy of `model`, with activation scales measured on `dialogues`.

    The per-token linear layers, which take nearly all the inference time, compute in int8. Embedding tables
    are stored in int8 and other matrices in float16, but their operators still compute in float32.
    """
    model = deepcopy(model)  # The nodes' inputs are modified in place.
    weights = precision.get_weights(model)
    layers = dict(_find_linear_layers(model, weights))
    statistics = _measure_activations(
        model, sorted({layer.input_name for layer in layers.values()}), dialogues
    )
    input_names = [name for node in model.graph.node for name in node.input]

    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        if layer := layers.get(node.output[0]):
            nodes += _quantize_linear_layer(layer, node.output[0], statistics[layer.input_name], weights)
        elif (
            node.op_type == "Gather"
            and _is_weight_matrix(node.input[0], weights)
            and input_names.count(node.input[0]) == 1
        ):
            nodes += _quantize_embedding_lookup(node, weights)
        else:
            nodes.append(node)

    matrices = [name for name in weights if _is_weight_matrix(name, weights) and ":" not in name]
    for node in nodes:
        node.input[:] = [f"{name}:full" if name in matrices else name for name in node.input]
    weights |= {name: weights[name].astype(np.float16) for name in matrices}
    casts = [helper.make_node("Cast", [name], [f"{name}:full"], to=TensorProto.FLOAT) for name in matrices]
    return precision.rebuild_graph(model, casts + nodes, weights)


def _is_weight_matrix(name: str, weights: Weights) -> bool:
    return (
        name.startswith(PARAMETER_PREFIX)
        and name in weights
        and weights[name].dtype == np.float32
        and weights[name].ndim == 2
        and min(weights[name].shape) >= _MIN_MATRIX_DIMENSION
    )


def _find_linear_layers(model: onnx.ModelProto, weights: Weights) -> Iterator[tuple[str, _LinearLayer]]:
    """Yield each linear layer of `model` whose weight has no other consumer, after its output's name."""
    producers = {output: node for node in model.graph.node for output in node.output}
    input_names = [name for node in model.graph.node for name in node.input]
    for node in model.graph.node:
        if node.op_type == "Add" and node.input[1] in weights and (matmul := producers.get(node.input[0])):
            transpose = producers.get(matmul.input[-1]) if matmul.op_type == "MatMul" else None
            if (
                transpose
                and transpose.op_type == "Transpose"
                and _is_weight_matrix(transpose.input[0], weights)
                and input_names.count(transpose.input[0]) == input_names.count(transpose.output[0]) == 1
            ):
                yield node.output[0], _LinearLayer(matmul.input[0], transpose.input[0], node.input[1])


def _measure_activations(
    model: onnx.ModelProto, value_names: list[str], dialogues: Iterable[CalibrationDialogue]
) -> dict[str, _ActivationStatistics]:
    """Return the statistics of each of `value_names` over the first tokens of `dialogues`."""
    instrumented = deepcopy(model)
    instrumented.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in value_names)
    session = open_session(instrumented.SerializeToString())
    widths = {tensor.name: tensor.shape[-1] for tensor in session.get_inputs()}

    statistics: dict[str, _ActivationStatistics] = {}
    token_count = 0
    for dialogue in dialogues if value_names else ():
        memory = [np.zeros((1, widths["history"]), np.int64), np.zeros((1, widths["state"]), np.float32)]
        activations: list[list[NDArray[Any]]] = []
        for ids, is_user in dialogue:
            inputs = {
                "ids": np.array([ids], np.int64),
                "mask": np.ones((1, len(ids)), np.int64),
                "user": np.array([[is_user]], np.float32),
                "slots": np.zeros((1, widths.get("slots", 0)), np.float32),
                "history": memory[0],
                "state": memory[1],
            }
            outputs = session.run(
                ["next_history", "next_state", *value_names], {name: inputs[name] for name in widths}
            )
            memory = outputs[:2]
            activations.append([array.reshape(-1, array.shape[-1]) for array in outputs[2:]])
            token_count += max(map(len, activations[-1]))
            if token_count >= _CALIBRATION_TOKEN_COUNT:
                break
        for name, rows in zip(value_names, zip(*activations, strict=True), strict=True):
            update = _ActivationStatistics.from_rows(torch.from_numpy(np.concatenate(rows)))
            statistics[name] = statistics[name] + update if name in statistics else update
        if token_count >= _CALIBRATION_TOKEN_COUNT:
            break
    return statistics


def _quantize_linear_layer(
    layer: _LinearLayer, output_name: str, statistics: _ActivationStatistics, weights: Weights
) -> list[onnx.NodeProto]:
    """Return the nodes that compute `layer` in int8, and put their initializers in `weights`."""
    # A few outlier channels are 15 times larger than the rest, and would dominate the range. The square
    # root of each channel's magnitude therefore moves into the weights (SmoothQuant; Xiao et al., 2023).
    magnitudes = statistics.maximum.maximum(-statistics.minimum)
    smoothing = magnitudes.clamp(min=max(magnitudes.median().item(), 1e-6)).rsqrt()
    range_min = min((statistics.minimum * smoothing).min().item(), 0)
    range_max = max((statistics.maximum * smoothing).max().item(), 1e-6)
    input_scale = _ACTIVATION_RANGE_MARGIN * (range_max - range_min) / 255

    input_name, weight_name, bias_name = layer
    smoothing_name, smoothed_name, scale_name, zero_point_name, quantized_name = (
        f"{input_name}:{suffix}" for suffix in ("smoothing", "smooth", "step", "zero", "int8")
    )
    nodes = []
    if scale_name not in weights:  # The query, key and value projections share one quantized input.
        weights[smoothing_name] = smoothing.numpy()
        weights[scale_name] = np.array(input_scale, np.float32)
        weights[zero_point_name] = np.array(round(255 * range_min / (range_min - range_max)), np.uint8)
        nodes += [
            helper.make_node("Mul", [input_name, smoothing_name], [smoothed_name]),
            helper.make_node(
                "QuantizeLinear", [smoothed_name, scale_name, zero_point_name], [quantized_name]
            ),
        ]

    matrix = torch.tensor(weights[weight_name]).T / smoothing[:, None]
    column_scales = matrix.abs().amax(0).clamp(min=1e-12) / _MAX_WEIGHT
    moments = statistics.moments * smoothing * smoothing[:, None]
    weights[weight_name] = _round_with_gptq(matrix / column_scales, moments).numpy()
    column_scales_name = f"{weight_name}:columns"
    weights[column_scales_name] = column_scales.numpy()
    inputs = [quantized_name, weight_name, scale_name, column_scales_name, zero_point_name, "", bias_name]
    return [*nodes, helper.make_node(INT8_MATMUL, inputs, [output_name], domain="com.microsoft")]


def _round_with_gptq(matrix: Tensor, moments: Tensor) -> Tensor:
    """Return `matrix` rounded to int8 row by row, with each rounding error compensated in later rows.

    `moments` is the second-moment matrix of the inputs (GPTQ; Frantar et al., 2023).
    """
    order = moments.diagonal().argsort(descending=True, stable=True)
    matrix, moments = matrix[order], moments[order][:, order].double()
    moments.diagonal().add_(_GPTQ_DAMPING * moments.diagonal().mean() + 1e-9)
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moments)), upper=True)
    coefficients = (factor / factor.diagonal()[:, None]).float()
    for start in range(0, len(matrix), _GPTQ_BLOCK_SIZE):
        stop = min(start + _GPTQ_BLOCK_SIZE, len(matrix))
        errors = torch.empty_like(matrix[start:stop])
        for row in range(start, stop):
            rounded = matrix[row].round().clamp(-_MAX_WEIGHT, _MAX_WEIGHT)
            errors[row - start] = matrix[row] - rounded
            matrix[row] = rounded
            matrix[row + 1 : stop].addr_(coefficients[row, row + 1 : stop], errors[row - start], alpha=-1)
        matrix[stop:] -= coefficients[start:stop, stop:].T @ errors
    return matrix[order.argsort()].to(torch.int8)


def _quantize_embedding_lookup(gather: onnx.NodeProto, weights: Weights) -> list[onnx.NodeProto]:
    """Return the nodes that replace `gather`, and store its table in `weights` as int8 with row scales."""
    table_name, indices_name = gather.input
    (output_name,) = gather.output
    scales = np.abs(weights[table_name]).max(1, keepdims=True).clip(min=1e-12) / np.float32(127)
    weights[table_name] = (weights[table_name] / scales).round().astype(np.int8)
    weights[table_name + ROW_SCALES] = scales
    return [
        helper.make_node("Gather", [table_name, indices_name], [f"{output_name}:int8"]),
        helper.make_node("Cast", [f"{output_name}:int8"], [f"{output_name}:unscaled"], to=TensorProto.FLOAT),
        helper.make_node("Gather", [table_name + ROW_SCALES, indices_name], [output_name + ROW_SCALES]),
        helper.make_node("Mul", [f"{output_name}:unscaled", output_name + ROW_SCALES], [output_name]),
    ]
