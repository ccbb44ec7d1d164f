"""The vocabulary's loss in a few large kernels for each chunk of targets.

A GPU takes it, and so does a CPU in half precision or with logits too large for its own loss.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pretrain.arrays import IGNORED

CHUNK_LOGITS = 1 << 27  # each takes up to 8 bytes
_ALIGNMENT = 64  # tensor cores want this of the vocabulary and of a chunk's targets


def gpu_loss(
    states: Tensor,
    weight: Tensor,
    bias: Tensor,
    labels: Tensor,
    dtype: torch.dtype,
    learning: bool,
    compiled: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Return the sums, and if `learning`, the gradients of the first three tensors."""
    size, count = len(weight), len(labels)
    chunks = max(1, math.ceil(count * size / CHUNK_LOGITS))
    chunk = _ALIGNMENT * max(1, math.ceil(count / chunks / _ALIGNMENT))
    spare_targets, spare_tokens = chunks * chunk - count, -size % _ALIGNMENT
    parts = pad(states.detach().to(dtype), (0, 0, 0, spare_targets)).split(chunk)
    wanted = pad(labels, (0, spare_targets), value=IGNORED).split(chunk)
    rows = pad(weight.detach().to(dtype), (0, 0, 0, spare_tokens))
    offsets = pad(bias.detach().float(), (0, spare_tokens), value=-math.inf)
    of_chunk = _compiled() if compiled and learning else _of_chunk
    totals, of_states = list[Tensor](), []
    for part, own in zip(parts, wanted, strict=True):
        summed, of_part = of_chunk(part, rows, offsets, own, learning)
        of_states.append(of_part)
        totals = list(map(Tensor.add_, totals, summed)) if totals else summed
    if not learning:
        return totals[0], []
    return totals[0], [torch.cat(of_states)[:count], totals[1][:size], totals[2][:size]]


def _of_chunk(
    states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, learning: bool
) -> tuple[list[Tensor], Tensor]:
    """Return what adds up over chunks, and the gradient of the states."""
    counted = labels != IGNORED
    logits = states @ weight.T + bias  # in float32 from here
    correct = logits.argmax(dim=1) == labels
    logits = logits.log_softmax(dim=1)
    losses = -logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    sums = torch.stack([(losses * counted).sum(), correct.sum().float()])
    if not learning:
        return [sums], states

    # The gradient of a logit is its probability, less 1 at the label.
    is_label = torch.arange(len(weight), device=labels.device) == labels[:, None]
    errors = logits.exp_().add_(is_label, alpha=-1).to(states.dtype)
    del logits, is_label
    ones = counted[:, None].to(states.dtype)
    of_weight, of_bias = errors.T @ (states * ones), (ones.T @ errors)[0]
    return [sums, of_weight.float(), of_bias.float()], (errors @ weight * ones).float()


@cache
def _compiled() -> Any:
    return torch.compile(_of_chunk, dynamic=False)
