"""Exports a model as the ONNX graph that emowatch serves."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import eager_mask

from emowatch.model import precision
from emowatch.model.onnx_engine import INPUT_NAMES
from emowatch_trainer.data.examples import Example
from emowatch_trainer.export.calibration import Calibration
from emowatch_trainer.export.graph_rewrites import simplify_nodes
from emowatch_trainer.export.quantization import CalibrationDialogue, quantize_graph
from emowatch_trainer.export.weights import PARAMETER_PREFIX
from emowatch_trainer.models.dialogue import DialogueModel
from emowatch_trainer.models.heads import to_probabilities

_FUSED_ATTENTION_NAME = "emowatch_fused"
# Other encoders may add terms to the attention scores, so their attention is exported unfused.
_STANDARD_ATTENTION_MODEL_TYPES = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")


class ExportWrapper(nn.Module):
    """The module that is traced to the graph that `emowatch.model.onnx_engine` describes."""

    def __init__(self, model: DialogueModel, calibrations: dict[str, Calibration]) -> None:
        """Wrap `model`, and apply `calibrations` to the logits of the heads that it names."""
        super().__init__()
        self.model = model
        self.calibrations = calibrations

    def forward(
        self, ids: Tensor, mask: Tensor, user: Tensor, slots: Tensor, history: Tensor, state: Tensor
    ) -> tuple[Tensor, ...]:
        """Return each head's probabilities, then the next `history` and `state`. See `DialogueModel.step`."""
        logits, history, state = self.model.step(ids, mask, user, slots, history, state)
        for head, (scale, bias) in self.calibrations.items():
            logits[head] = logits[head] * scale + torch.tensor(bias)
        return *(to_probabilities(head, logits[head]) for head in self.model.head_names), history, state


def export_graph(
    wrapper: ExportWrapper, slot_count: int, int8: bool, dev_dialogues: Sequence[list[Example]]
) -> bytes:
    """Return the serialized graph of `wrapper`, whose `slots` input has `slot_count` columns.

    If `int8` is true, the graph is quantized, with scales from its activations on `dev_dialogues`.
    """
    graph = trace_graph(wrapper, slot_count)
    if int8:
        graph = quantize_graph(
            graph, _sample_calibration_dialogues(dev_dialogues, wrapper.model.encoder.config.vocab_size)
        )
    return bytes(graph.SerializeToString())


def trace_graph(wrapper: ExportWrapper, slot_count: int) -> onnx.ModelProto:
    """Return the float32 graph of `wrapper`, whose `slots` input has `slot_count` columns.

    Each parameter keeps its name and shape. ONNX Runtime folds the constants when it loads the graph.
    """
    from onnxscript.optimizer import optimize

    model = wrapper.model
    example_inputs = (
        torch.ones(2, 5, dtype=torch.int64),
        torch.ones(2, 5, dtype=torch.int64),
        torch.ones(2, 1),
        torch.zeros(2, slot_count),
        torch.zeros(2, model.history_size, dtype=torch.int64),
        torch.zeros(2, model.state_size),
    )
    rows, tokens = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    with suppress_warnings(), _use_fused_attention(model):
        program = torch.onnx.export(
            wrapper,
            example_inputs,
            input_names=INPUT_NAMES,
            output_names=[*(f"{head}_head" for head in model.head_names), "next_history", "next_state"],
            dynamic_shapes=[{0: rows, 1: tokens}] * 2 + [{0: rows}] * 4,
            opset_version=23,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        # The optimizer neither folds nor merges graph inputs, so the parameters are temporarily inputs.
        inputs = program.model.graph.inputs
        inputs.extend(
            value
            for name, value in program.model.graph.initializers.items()
            if name.startswith(PARAMETER_PREFIX)
        )
        optimize(program.model)
        while len(inputs) > len(INPUT_NAMES):
            inputs.pop()
        graph = program.model_proto
    for message in (*graph.graph.node, *graph.graph.input, *graph.graph.output):
        message.ClearField("metadata_props")  # The exporter's metadata contains local paths.
    graph.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    weights = precision.get_weights(graph)
    return precision.rebuild_graph(graph, simplify_nodes(graph.graph, weights), weights)


def _sample_calibration_dialogues(
    dev_dialogues: Sequence[list[Example]], vocabulary_size: int
) -> Iterator[CalibrationDialogue]:
    """Yield `dev_dialogues` in random order, each extended by two turns of random token ids.

    The random tokens represent words that the dev set lacks, whose activations are the most likely to
    exceed the observed ranges.
    """
    random = Random(0)
    for dialogue in random.sample(dev_dialogues, len(dev_dialogues)):
        turns = [(example.ids, example.turn.speaker == "user") for example in dialogue]
        start_id, *_, end_id = dialogue[0].ids
        for is_user in (True, False):
            token_ids = random.choices(range(vocabulary_size), k=random.choice((1, 4, 16, 48)))
            turns.append(([start_id, *token_ids, end_id], is_user))
        yield turns


def _compute_fused_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scaling: float | None = None,
    **unused_options: Any,
) -> tuple[Tensor, None]:
    """Compute attention as one ONNX `Attention` operator. The signature is that of `AttentionInterface`."""
    _, head_count, token_count, head_size = query.shape
    query, key, value = (tensor.transpose(1, 2).flatten(2) for tensor in (query, key, value))
    result, *_ = torch.onnx.ops.attention(
        query,
        key,
        value,
        None if mask is None else mask.expand(-1, -1, token_count, -1),
        q_num_heads=head_count,
        kv_num_heads=head_count,
        scale=scaling,
    )
    return torch.unflatten(result, 2, (head_count, head_size)), None


@contextmanager
def _use_fused_attention(model: nn.Module) -> Iterator[None]:
    AttentionInterface.register(_FUSED_ATTENTION_NAME, _compute_fused_attention)
    AttentionMaskInterface.register(_FUSED_ATTENTION_NAME, eager_mask)
    previous_implementations = {
        encoder: encoder.config._attn_implementation
        for encoder in model.modules()
        if isinstance(encoder, PreTrainedModel)
        and encoder.config.model_type in _STANDARD_ATTENTION_MODEL_TYPES
    }
    try:
        for encoder in previous_implementations:
            encoder.set_attn_implementation(_FUSED_ATTENTION_NAME)
        yield
    finally:
        for encoder, implementation in previous_implementations.items():
            encoder.set_attn_implementation(implementation)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress warnings within the block. The exporter warns about features that these models do not use."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
