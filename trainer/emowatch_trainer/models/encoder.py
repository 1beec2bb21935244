"""Loads, prunes and runs pretrained text encoders."""

from pathlib import Path
from typing import cast

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.errors import TrainerError
from emowatch_trainer.recipe import EncoderConfig

# Packed rows are a multiple of this many tokens long, because CPU kernels are compiled for each shape.
_ROW_WIDTH_MULTIPLE = 16


def load_encoder(config: EncoderConfig, name: str | Path) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Return the encoder at the hub id or directory `name`, pruned as `config` specifies, and its tokenizer.

    Raises:
        TrainerError: The encoder cannot be loaded or pruned, or its tokenizer files are missing.
    """
    # Dropping layers is intended, so the warning about unused weights is suppressed.
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        pretrained_config = AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise TrainerError(f"can't load the encoder {name}: {error}") from error
    layer_count = pretrained_config.num_hidden_layers
    pretrained_config.num_hidden_layers = min(layer_count, config.layers or layer_count)
    dropout_keys = [key for key, value in pretrained_config.to_dict().items() if "dropout" in key and value]
    pretrained_config.update(dict.fromkeys(dropout_keys, config.dropout))
    # On sequences this short, eager attention trains faster on a CPU than the fused kernel does.
    encoder = AutoModel.from_pretrained(name, config=pretrained_config, attn_implementation="eager")
    if config.feed_forward:
        _prune_feed_forward(encoder, config.feed_forward)
    tokenizer = AutoTokenizer.from_pretrained(name)
    # If the files are missing, transformers silently returns a tokenizer that maps every word to unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise TrainerError(f"the tokenizer files of the encoder {name} are missing")
    return encoder, tokenizer


@torch.no_grad()
def _prune_feed_forward(encoder: PreTrainedModel, unit_count: int) -> None:
    """Keep the `unit_count` units with the largest weight norms in each feed-forward layer of `encoder`.

    Raises:
        TrainerError: The encoder does not have BERT's layers.
    """
    if (model_type := encoder.config.model_type) not in ("bert", "roberta", "xlm-roberta"):
        raise TrainerError(f"encoder.feed_forward needs BERT's layers, and the encoder is a {model_type}")
    if unit_count >= encoder.config.intermediate_size:
        return
    for layer in encoder.get_submodule("encoder.layer").children():
        intermediate, output = (
            cast(nn.Linear, layer.get_submodule(f"{name}.dense")) for name in ("intermediate", "output")
        )
        units = (intermediate.weight.norm(dim=1) * output.weight.norm(dim=0)).topk(unit_count).indices
        intermediate.weight = nn.Parameter(intermediate.weight[units])
        intermediate.bias = nn.Parameter(intermediate.bias[units])
        output.weight = nn.Parameter(output.weight[:, units].contiguous())
        intermediate.out_features = output.in_features = unit_count
    encoder.config.intermediate_size = unit_count


def encode_tokens(
    encoder: PreTrainedModel, ids: Tensor, mask: Tensor, extra_embeddings: Tensor | None = None
) -> Tensor:
    """Return the output vector of `encoder` for each token of `ids`. It is undefined where `mask` is 0.

    `extra_embeddings` are added to the word embeddings.
    """
    embeddings = encoder.get_input_embeddings()(ids)
    if extra_embeddings is not None:
        embeddings = embeddings + extra_embeddings
    positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    if torch.onnx.is_in_onnx_export():
        return _run_encoder(encoder, embeddings, positions, mask[:, None, :] > 0)

    # Sequence packing: short turns share a row, and each attends only to itself. On a CPU, this trains
    # nearly twice as fast as padding, even with batches grouped by length.
    row_width = -(-ids.shape[1] // _ROW_WIDTH_MULTIPLE) * _ROW_WIDTH_MULTIPLE
    offsets, row_count = _pack_turns(mask.sum(1).tolist(), row_width)
    packed_indices = ((torch.tensor(offsets, device=ids.device)[:, None] + positions) * mask).flatten()
    token_indices = mask.flatten().nonzero()[:, 0]
    destinations = packed_indices[token_indices]
    source_indices = token_indices.new_zeros(row_count * row_width).index_copy(0, destinations, token_indices)
    turn_indices = token_indices.new_full([row_count * row_width], -1).index_copy(
        0, destinations, token_indices // ids.shape[1]
    )
    vectors = _run_encoder(
        encoder,
        embeddings.flatten(0, 1).index_select(0, source_indices).unflatten(0, (row_count, row_width)),
        positions.flatten()[source_indices].view(row_count, row_width),
        turn_indices.view(row_count, row_width, 1) == turn_indices.view(row_count, 1, row_width),
    )
    return vectors.flatten(0, 1).index_select(0, packed_indices).view(*ids.shape, -1)


def _pack_turns(lengths: list[int], row_width: int) -> tuple[list[int], int]:
    """Pack turns of these `lengths` into rows of `row_width` tokens, by best-fit decreasing.

    Return each turn's offset in the concatenated rows, and the row count.
    """
    offsets_by_capacity: list[list[int]] = [[] for _ in range(row_width + 1)]
    offsets = [0] * len(lengths)
    row_count = 0
    for turn_index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        length = lengths[turn_index]
        capacity = next((size for size in range(length, row_width) if offsets_by_capacity[size]), row_width)
        if capacity == row_width:
            offsets[turn_index] = row_count * row_width
            row_count += 1
        else:
            offsets[turn_index] = offsets_by_capacity[capacity].pop()
        offsets_by_capacity[capacity - length].append(offsets[turn_index] + length)
    return offsets, row_count


def _run_encoder(
    encoder: PreTrainedModel, embeddings: Tensor, positions: Tensor, attention_mask: Tensor
) -> Tensor:
    # In RoBERTa-family models, position ids start at the padding id plus one.
    first_position = getattr(encoder.embeddings, "padding_idx", -1) + 1
    vectors: Tensor = encoder(
        inputs_embeds=embeddings,
        position_ids=positions + first_position,
        attention_mask=(attention_mask[:, None].to(embeddings.dtype) - 1) * 1e4,
    ).last_hidden_state
    return vectors.float()


def mean_pool(vectors: Tensor, mask: Tensor) -> Tensor:
    """Return each row's mean of `vectors` over the tokens where `mask` is 1."""
    weights = mask.unsqueeze(-1).to(torch.float32)
    return (vectors * weights).sum(1) / weights.sum(1)
