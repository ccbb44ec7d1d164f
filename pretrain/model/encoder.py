"""BERT's encoder, on the stock model's parameters, doing only the work that the loss depends on.

Only the outputs' final states are read. So in the last layer, the other positions give keys and
values and nothing more.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding
from torch.utils.checkpoint import checkpoint

from pretrain.arrays import Batch
from pretrain.errors import require
from pretrain.model.architectures import ARCHITECTURES, EncoderLayer, first_position
from pretrain.model.attention import Kernels, attend, attend_by_document, attention_mask, dropout


class Encoder:
    def __init__(self, stock: Any, kernels: Kernels) -> None:
        architecture, heads = (
            ARCHITECTURES[stock.config.model_type],
            stock.config.num_attention_heads,
        )
        self._layers = [
            EncoderLayer(heads, *parts) for parts in architecture.layers(stock.base_model)
        ]
        self._stock, self._kernels = stock, kernels
        self._dropout = getattr(stock.config, architecture.dropouts[0])
        require(
            not (kernels.by_document and self._dropout),
            "train.attention=varlen has no dropout. Set model.dropout=0, or train.attention=dense.",
        )
        # The last layer's shapes follow the number of targets, so it is never compiled.
        whole = torch.compile(_whole_layer, dynamic=False) if kernels.compile else _whole_layer
        self._layer = (
            partial(checkpoint, whole, use_reentrant=False) if kernels.recompute else whole
        )

    def __call__(self, batch: Batch) -> Tensor:
        """[outputs, width]"""
        rate = self._dropout if self._stock.training else 0.0
        states = dropout(embed(self._stock, batch), rate)
        device = states.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        dtype = dtype or states.dtype
        *lower, last = self._layers
        starts = batch.get("document_starts") if self._kernels.by_document else None
        mask = attention_mask(batch, dtype) if lower and starts is None else None
        if starts is not None and self._kernels.compile:
            torch._dynamo.mark_dynamic(starts, 0)
        # Scoring has shapes of its own, which would each be compiled.
        whole = self._layer if self._stock.training else _whole_layer
        for layer in lower:
            states = whole(layer, states, mask, starts, rate)

        grid, width = batch["output_grid"], states.shape[-1]
        query = _heads(last.query(states.gather(1, grid[..., None].expand(-1, -1, width))), last)
        key, value = _heads(last.key(states), last), _heads(last.value(states), last)
        mixed = attend(query, key, value, attention_mask(batch, dtype, grid), rate)
        return _finish(
            last,
            states.flatten(0, 1).index_select(0, batch["outputs"]),
            mixed.reshape(-1, width).index_select(0, batch["output_places"]),
            rate,
        )


def _whole_layer(
    layer: EncoderLayer, states: Tensor, mask: Tensor | None, starts: Tensor | None, rate: float
) -> Tensor:
    query, key, value = (
        _heads(linear(states), layer) for linear in (layer.query, layer.key, layer.value)
    )
    if starts is None:
        mixed = attend(query, key, value, mask, rate)
    else:
        mixed = attend_by_document(query, key, value, starts)
    return _finish(layer, states, mixed.flatten(2), rate)


def _heads(projected: Tensor, layer: EncoderLayer) -> Tensor:
    return torch.unflatten(projected, -1, (layer.heads, -1))


def _finish(layer: EncoderLayer, states: Tensor, mixed: Tensor, rate: float) -> Tensor:
    states = layer.attention_norm(states + dropout(layer.merge(mixed), rate))
    fed = layer.contract(layer.activation(layer.expand(states)))
    output: Tensor = layer.output_norm(states + dropout(fed, rate))
    return output


def embed(stock: Any, batch: Batch) -> Tensor:
    """Without the dropout that follows."""
    tables = stock.base_model.embeddings
    words: nn.Embedding = tables.word_embeddings
    # A sparse gradient is added straight to the decoder's. On a GPU, making it would stall.
    decoder = stock.get_output_embeddings()
    sparse = decoder is not None and words.weight is decoder.weight and words.weight.is_cpu
    summed = embedding(batch["input_ids"], words.weight, words.padding_idx, sparse=sparse)
    if "token_type_ids" in batch:
        summed = summed + tables.token_type_embeddings(batch["token_type_ids"])
    elif hasattr(tables, "token_type_embeddings"):
        summed = summed + tables.token_type_embeddings.weight[0]
    positions = tables.position_embeddings(batch["position_ids"] + first_position(stock.config))
    normed: Tensor = tables.LayerNorm(summed + positions)
    return normed
