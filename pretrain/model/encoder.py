"""BERT's encoder, on the stock model's parameters, doing only the work that the loss depends on.

Only the outputs' final states are read. So in the last layer, the other slots give keys and values
and nothing more.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pretrain.model.attention import attend, attend_by_document, attention_bias
from pretrain.model.batch import Batch
from pretrain.model.dropout import dropout
from pretrain.model.parts import Layer, Parts


@dataclass(frozen=True)
class Kernels:
    """Choices that change speed and memory, and the result by rounding alone."""

    compile: bool = False
    recompute: bool = False
    by_document: bool = False


class Encoder:
    def __init__(self, parts: Parts, kernels: Kernels) -> None:
        self._parts, self._kernels = parts, kernels
        # The last layer's shapes follow the number of targets, so it is never compiled.
        whole = torch.compile(_whole_layer, dynamic=False) if kernels.compile else _whole_layer
        self._layer = (
            partial(checkpoint, whole, use_reentrant=False) if kernels.recompute else whole
        )

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """[outputs, width]. `rate` is that of dropout."""
        states = dropout(self._parts.embed(batch), rate)
        device = states.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        dtype = dtype or states.dtype
        *lower, last = self._parts.layers
        starts = batch.get("document_starts") if self._kernels.by_document else None
        bias = attention_bias(batch, dtype) if lower and starts is None else None
        for layer in lower:
            states = self._layer(layer, states, bias, starts, rate)

        grid, width = batch["output_grid"], states.shape[-1]
        query = _heads(last.query(states.gather(1, grid[..., None].expand(-1, -1, width))), last)
        key, value = _heads(last.key(states), last), _heads(last.value(states), last)
        mixed = attend(query, key, value, attention_bias(batch, dtype, grid), rate)
        return _finish(
            last,
            states.flatten(0, 1).index_select(0, batch["outputs"]),
            mixed.reshape(-1, width).index_select(0, batch["output_places"]),
            rate,
        )


def _whole_layer(
    layer: Layer, states: Tensor, bias: Tensor | None, starts: Tensor | None, rate: float
) -> Tensor:
    query, key, value = (
        _heads(linear(states), layer) for linear in (layer.query, layer.key, layer.value)
    )
    if starts is None:
        mixed = attend(query, key, value, bias, rate)
    else:
        mixed = attend_by_document(query, key, value, starts)
    return _finish(layer, states, mixed.flatten(2), rate)


def _heads(projected: Tensor, layer: Layer) -> Tensor:
    return projected.unflatten(-1, (layer.heads, -1))


def _finish(layer: Layer, states: Tensor, mixed: Tensor, rate: float) -> Tensor:
    states = layer.attention_norm(states + dropout(layer.merge(mixed), rate))
    fed = layer.contract(layer.activation(layer.expand(states)))
    output: Tensor = layer.output_norm(states + dropout(fed, rate))
    return output
