"""The projection onto the vocabulary and its cross-entropy, as one operation.

In a small model the logits are the largest tensor and most of the work. Here they exist for a chunk
of the targets at a time, and are turned into their gradient and used at once.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pretrain.arrays import IGNORED
from pretrain.model.attention import Kernels, product_dtype
from pretrain.model.gpu_loss import gpu_loss
from pretrain.model.sampled_softmax import VocabularySample, sampled_log_softmax

_CHUNK_LOGITS = 1 << 25  # each chunk reads all the weights and their gradient, so few are quicker
_SLICE = 1024  # of the vocabulary, so that its logits stay in the CPU's cache
_ALIGNMENT = 16  # of the number of targets, for vector units
_LARGEST_POWER = 1e25  # so that float32 holds a softmax's products and quotients
_LARGEST_UNSHIFTED = 25
_LOG2_E = math.log2(math.e)  # exp2 is quicker than exp
_PLAIN = Kernels()


def vocabulary_loss(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    kernels: Kernels = _PLAIN,
    sample: VocabularySample | None = None,
) -> Tensor:
    """Return a tensor of two sums: the loss, and the number of correct predictions."""
    if sample:
        (owners,) = torch.where(labels != IGNORED)
        found, is_best = sampled_log_softmax(states, weight, bias, owners, labels[owners], sample)
        return torch.stack([-found.sum(), is_best.sum()])
    dtype, learning = product_dtype(weight), torch.is_grad_enabled()
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    compiled = kernels.compile and kernels.static_shapes
    with torch.autocast(states.device.type, enabled=False):
        tensors = states.to(weight.dtype), weight, bias, labels
        sums: Tensor = _FusedLoss.apply(*tensors, dtype, learning, compiled)
    return sums


class _FusedLoss(torch.autograd.Function):
    """Computes the gradients in the forward pass, so that no logits have to be kept."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        dtype: torch.dtype,
        learning: bool,
        compiled: bool,
    ) -> Tensor:
        tensors = states, weight, bias, labels
        found = _cpu_loss(*tensors, learning) if states.is_cpu and dtype == weight.dtype else None
        sums, ctx.gradients = found or gpu_loss(*tensors, dtype, learning, compiled)
        return sums

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [gradient.mul_(upstream[0][0]) for gradient in ctx.gradients]
        del ctx.gradients  # so that autograd can keep them without a copy
        return *gradients, None, None, None, None


def _cpu_loss(
    states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, learning: bool
) -> tuple[Tensor, list[Tensor]] | None:
    """Return the sums and the gradients of the first three tensors, or None if logits overflow.

    The largest logit is not subtracted first, so each slice is exponentiated and used while it is
    in the cache. That works while the logits stay within about 57 of 0. Where they are far from 0,
    as RoBERTa's are, the label's logit is subtracted instead.
    """
    count, spare = len(labels), -len(labels) % _ALIGNMENT
    states, labels = pad(states, (0, 0, 0, spare)), pad(labels, (0, spare), value=IGNORED)
    chunks = max(1, math.ceil(len(labels) * len(weight) / _CHUNK_LOGITS))
    chunk = _ALIGNMENT * max(1, math.ceil(len(labels) / chunks / _ALIGNMENT))
    weights, biases = weight.split(_SLICE), (bias * _LOG2_E)[:, None].split(_SLICE)
    sums, buffer = weight.new_zeros(2), weight.new_empty(0)
    of_states, of_weight, of_bias = (
        torch.zeros_like(each if learning else each[:0]) for each in (states, weight, bias)
    )
    for first in range(0, len(labels), chunk):
        part, wanted = states[first : first + chunk], labels[first : first + chunk]
        counted, wanted = wanted != IGNORED, wanted.clamp(min=0)
        powers, scaled = buffer.resize_(len(weight), len(part)), (part * _LOG2_E).T
        totals, tops = part.new_zeros(2, len(part))
        expected = torch.zeros_like(part)
        at_labels = (part * weight[wanted]).sum(dim=1) + bias[wanted]
        shift = at_labels * _LOG2_E if at_labels.abs().max() > _LARGEST_UNSHIFTED else None
        for own, rows, offsets in zip(powers.split(_SLICE), weights, biases, strict=True):
            torch.addmm(offsets, rows, scaled, out=own)
            (own if shift is None else own.sub_(shift)).exp2_()
            totals += own.sum(dim=0)
            tops = tops.maximum(own.amax(dim=0))
            if learning:
                expected.addmm_(own.T, rows)
        if not 1 / _LARGEST_POWER < totals.min() <= totals.max() < _LARGEST_POWER:
            return None
        losses = totals.log() - (at_labels if shift is None else 0)
        correct = powers.gather(0, wanted[None])[0] == tops
        sums += torch.stack([losses[counted].sum(), correct[counted].sum()])
        if not learning:
            continue

        # The gradient of a logit is its probability, less 1 at the label. The softmax's division
        # is applied to the states, which are fewer numbers than the logits.
        factors, signs = counted / totals, -counted.to(part.dtype)
        divided = part * factors[:, None]
        of_states[first : first + chunk] = (
            expected * factors[:, None] + weight[wanted] * signs[:, None]
        )
        for own, of_rows, of_offsets in zip(
            powers.split(_SLICE), of_weight.split(_SLICE), of_bias.split(_SLICE), strict=True
        ):
            of_rows.addmm_(own, divided)
            of_offsets.addmv_(own, factors)
        of_weight.index_add_(0, wanted, part * signs[:, None])
        of_bias.index_add_(0, wanted, signs)
    return sums, [of_states[:count], of_weight, of_bias]
