"""BERT's encoder, on the stock model's parameters, doing only the work that the loss depends on.

Only the outputs' final states are read. So in the last layer, the other positions give keys and
values and nothing more.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear
from torch.utils.checkpoint import checkpoint

from pretrain.arrays import Batch
from pretrain.errors import require
from pretrain.model.architectures import (
    ARCHITECTURES,
    EncoderLayer,
    architecture_of,
    first_position,
)
from pretrain.model.attention import (
    Kernels,
    attend,
    attend_by_document,
    attention_mask,
    dropout,
    product_dtype,
)

_LINEAR = ("weight", "bias")


class _Parts(NamedTuple):
    """The encoder's parts. They are compiled apart, so that whole layers share one compilation."""

    embed: Callable[..., Tensor]
    whole: Callable[..., Tensor]
    last: Callable[..., Tensor]


class Encoder:
    def __init__(self, hf_model: Any, kernels: Kernels) -> None:
        architecture = ARCHITECTURES[hf_model.config.model_type]
        heads = hf_model.config.num_attention_heads
        self._layers = [
            EncoderLayer(heads, *parts) for parts in architecture.layers(hf_model.base_model)
        ]
        self._hf_model, self._kernels = hf_model, kernels
        self._dropout = getattr(hf_model.config, architecture.dropouts[0])
        require(
            not (kernels.by_document and self._dropout),
            "train.attention=varlen has no dropout. Set model.dropout=0, or train.attention=dense.",
        )
        self._scoring = _Parts(embed, _whole_layer, _last_layer)
        # Scoring has shapes of its own, which would each be compiled.
        parts = self._scoring
        if kernels.compile:
            parts = _Parts(*(torch.compile(part, dynamic=False) for part in parts))
            if not kernels.static_shapes:
                parts = self._scoring._replace(whole=parts.whole)
            elif not kernels.on_gpu:  # where the embeddings' gradient is sparse
                parts = parts._replace(embed=embed)
        if kernels.recompute:
            parts = parts._replace(whole=partial(checkpoint, parts.whole, use_reentrant=False))
        self._training = parts

    def __call__(self, batch: Batch) -> Tensor:
        """Return the final states at the batch's outputs, as [outputs, width]."""
        return self.with_first_layer(batch)[0]

    def with_first_layer(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return those, and the states above the first of several layers, at every position."""
        parts, rate = self._parts_and_rate()
        states, first = self._through(self._layers[:-1], batch)
        return parts.last(self._layers[-1], states, batch, rate), first.flatten(0, 1)

    def everywhere(self, batch: Batch) -> Tensor:
        """Return the final states at every position, as [rows, positions, width]."""
        return self._through(self._layers, batch)[0]

    def at_cls(self, batch: Batch) -> Tensor:
        """Return the final state at each row's first position, as [rows, width]."""
        states, _ = self._through(self._layers[:-1], batch)
        return _last_layer_at_cls(self._layers[-1], states, batch, self._parts_and_rate()[1])

    def _parts_and_rate(self) -> tuple[_Parts, float]:
        return (self._training, self._dropout) if self._hf_model.training else (self._scoring, 0.0)

    def _through(self, layers: list[EncoderLayer], batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the states above these whole layers, and those above the first of them."""
        (parts, rate), kernels = self._parts_and_rate(), self._kernels
        states = dropout(parts.embed(self._hf_model, batch), rate)
        dtype = product_dtype(states)
        if self._hf_model.training and kernels.fast_math and kernels.compile:
            states = states.to(dtype)  # the layers keep it so, which halves their memory traffic
        starts = batch.get("document_starts") if kernels.by_document else None
        mask = attention_mask(batch, dtype) if layers and starts is None else None
        if starts is not None and kernels.compile and not kernels.static_shapes:
            torch._dynamo.mark_dynamic(starts, 0)
        first = states
        for depth, layer in enumerate(layers):
            states = parts.whole(layer, states, mask, starts, rate)
            first = first if depth else states
        return states, first


def shows_first_layer(config: Any) -> bool:
    """Return whether a model runs on `Encoder`, and has a layer below its last."""
    architecture = architecture_of(config)
    is_fast = architecture.transform and not architecture.own_encoder
    return bool(is_fast and config.num_hidden_layers > 1)


def _whole_layer(
    layer: EncoderLayer, states: Tensor, mask: Tensor | None, starts: Tensor | None, rate: float
) -> Tensor:
    query, key, value = _projected(states, layer, layer.query, layer.key, layer.value)
    if starts is None:
        mixed = attend(query, key, value, mask, rate)
    else:
        mixed = attend_by_document(query, key, value, starts)
    return _finish(layer, states, mixed.flatten(2), rate)


def _last_layer(layer: EncoderLayer, states: Tensor, batch: Batch, rate: float) -> Tensor:
    grid, width = batch["output_grid"], states.shape[-1]
    asking = states.gather(1, grid[..., None].expand(-1, -1, width))
    (query,) = _projected(asking, layer, layer.query)
    key, value = _projected(states, layer, layer.key, layer.value)
    mixed = attend(query, key, value, attention_mask(batch, product_dtype(states), grid), rate)
    return _finish(
        layer,
        states.flatten(0, 1).index_select(0, batch["outputs"]),
        mixed.reshape(-1, width).index_select(0, batch["output_places"]),
        rate,
    )


def _last_layer_at_cls(layer: EncoderLayer, states: Tensor, batch: Batch, rate: float) -> Tensor:
    """Compute the layer for one query a row, without projecting every key and value.

    The query is carried back through the keys' weights, and the values' weights are applied to the
    mixed states. That is two products for each row, in place of two for each position.
    """
    key: Any = layer.key
    value: Any = layer.value
    query = layer.query(states[:, 0]).unflatten(-1, (layer.heads, -1))
    query = query * query.shape[-1] ** -0.5
    keys, values = (each.weight.unflatten(0, (layer.heads, -1)) for each in (key, value))
    scores = (query.transpose(0, 1) @ keys).transpose(0, 1) @ states.mT
    # The keys' bias moves all scores alike. It is added so that it has a gradient, as DDP needs.
    scores = scores + (query * key.bias.view(layer.heads, -1)).sum(dim=-1, keepdim=True)
    if "document_ids" in batch:
        hidden = batch["document_ids"] != batch["document_ids"][:, :1]
        scores = scores.masked_fill(hidden[:, None], -torch.inf)
    weights = dropout(scores.softmax(dim=-1), rate)
    mixed = ((weights @ states).transpose(0, 1) @ values.mT).transpose(0, 1)
    mixed = mixed + weights.sum(dim=-1, keepdim=True) * value.bias.view(layer.heads, -1)
    return _finish(layer, states[:, 0], mixed.flatten(1), rate)


def _projected(states: Tensor, layer: EncoderLayer, *linears: Any) -> Sequence[Tensor]:
    """Project the states to [rows, positions, heads, head width]. A GPU uses one product."""
    if states.is_cpu or len(linears) == 1:
        return [torch.unflatten(each(states), -1, (layer.heads, -1)) for each in linears]
    weight, bias = (torch.cat([getattr(each, part) for each in linears]) for part in _LINEAR)
    joined = linear(states, weight, bias)
    return torch.unflatten(joined, -1, (len(linears), layer.heads, -1)).unbind(2)


def _finish(layer: EncoderLayer, states: Tensor, mixed: Tensor, rate: float) -> Tensor:
    dtype = states.dtype
    states = layer.attention_norm(states + dropout(layer.merge(mixed), rate)).to(dtype)
    fed = layer.contract(layer.activation(layer.expand(states)))
    return layer.output_norm(states + dropout(fed, rate)).to(dtype)


def embed(hf_model: Any, batch: Batch) -> Tensor:
    """Return the input embeddings, before their dropout."""
    tables = hf_model.base_model.embeddings
    words: nn.Embedding = tables.word_embeddings
    # A sparse gradient is added straight to the decoder's. On a GPU, making it would stall.
    decoder = hf_model.get_output_embeddings()
    sparse = decoder is not None and words.weight is decoder.weight and words.weight.is_cpu
    summed = embedding(
        batch["input_ids"], words.weight, words.padding_idx, sparse=sparse or words.sparse
    )
    if segments := getattr(tables, "token_type_embeddings", None):
        given = batch.get("token_type_ids")
        summed = summed + (segments.weight[0] if given is None else segments(given))
    positions = tables.position_embeddings(batch["position_ids"] + first_position(hf_model.config))
    normed: Tensor = tables.LayerNorm(summed + positions)
    return normed
