"""Initial values with which a small BERT learns from context from its first steps.

A stock BERT starts with attention spread evenly, and spends thousands of steps at the unigram
loss before it finds its neighbours. Here each head starts out looking at a
neighbour. Only initial values change: the architecture is stock.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pretrain.seeding import derive, key, uniform

_MOST_WAVES = 16
_FREQUENCY_RANGE = (0.15, 2.7)  # radians per position
_FREQUENCY_CANDIDATES = 256
# Of the variance of an input embedding, the share that encodes its position.
_POSITION_SHARE = 0.3
# A head's attention logit at its neighbour is this much above the log of the row length, so the
# neighbour outweighs all other positions together, at any length.
_ATTENTION_MARGIN = 5.0
# The stock value and output weights pass on about 5% of what a head reads: too little for the
# optimiser to find a use for the heads before its noise has scrambled them.
_VALUE_GAIN = 0.7


@torch.no_grad()
def initialise_locally(model: Any) -> None:
    config = model.config
    width, heads = config.hidden_size, config.num_attention_heads
    length = config.max_position_embeddings
    head_width = width // heads
    waves = min(_MOST_WAVES, width // 8, head_width // 2)
    reserved = 2 * waves  # the leading dimensions, which hold a cosine and a sine for each wave
    peak = math.log(length) + _ATTENTION_MARGIN
    frequencies = _frequencies(waves, length, peak)

    embeddings = model.bert.embeddings
    word_variance = (width - reserved) * config.initializer_range**2
    amplitude = math.sqrt(word_variance * _POSITION_SHARE / (1 - _POSITION_SHARE) / waves)
    angles = torch.arange(length)[:, None] * frequencies
    embeddings.word_embeddings.weight[:, :reserved] = 0
    embeddings.token_type_embeddings.weight.zero_()
    positions = embeddings.position_embeddings.weight.zero_()
    positions[:, :reserved] = amplitude * torch.cat([angles.cos(), angles.sin()], dim=1)

    # After LayerNorm a position has squared length share * width, and attention divides by the
    # root of the head's width.
    gain = math.sqrt(peak * math.sqrt(head_width) / (_POSITION_SHARE * width))
    layers: list[Any] = list(model.bert.encoder.layer)
    for depth, layer in enumerate(layers):
        attention, output = layer.attention.self, layer.attention.output.dense
        for head in range(heads):
            distance = 1 + (depth + head // 2) % 2
            block = (slice(head * head_width, head * head_width + reserved), slice(reserved))
            attention.query.weight[block] += gain * _shift(frequencies, distance * (-1) ** head)
            attention.key.weight[block] += gain * torch.eye(reserved)
        for linear in (attention.value, output):
            linear.weight.normal_(std=_VALUE_GAIN / math.sqrt(width))
        # Heads carry words and not positions, which stay clean for the layers above.
        attention.value.weight[:, :reserved] = 0
        output.weight[:reserved] = 0


def _frequencies(waves: int, length: int, peak: float) -> Tensor:
    """Choose, among uneven spreads, the one that least confuses far positions with near ones."""
    draws = uniform(derive(key("waves"), np.arange(_FREQUENCY_CANDIDATES * waves)), "jitter")
    low, high = _FREQUENCY_RANGE
    candidates = low + (high - low) * (np.arange(waves) + draws.reshape(-1, waves)) / waves
    distances = np.arange(1, length)[:, None]
    strays = [np.exp(peak * np.cos(distances * spread).mean(axis=1)).sum() for spread in candidates]
    return torch.from_numpy(candidates[np.argmin(strays)])


def _shift(frequencies: Tensor, distance: int) -> Tensor:
    """Return the rotation that turns the waves at position i into those at i + distance."""
    cosine, sine = (frequencies * distance).cos().diag(), (frequencies * distance).sin().diag()
    return torch.cat([torch.cat([cosine, -sine], dim=1), torch.cat([sine, cosine], dim=1)]).float()
