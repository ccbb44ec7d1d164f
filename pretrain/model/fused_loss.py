"""The projection onto the vocabulary and its cross-entropy, as one operation.

In a small model the logits are the largest tensor and most of the work. Here they exist for a chunk
of the targets at a time, in one buffer, which is turned into their gradient and used at once.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pretrain.arrays import IGNORED
from pretrain.model.attention import Kernels, product_dtype
from pretrain.model.fast_math import unshifted_loss
from pretrain.model.gpu_loss import GpuLoss

_CHUNK_LOGITS = 1 << 24
# A CPU makes its several passes over one slice of the vocabulary while that is in its cache.
_SLICE = 2048
_ALIGNMENT = 16  # of the number of targets, for vector units
_PLAIN = Kernels()
_LOG2_E = math.log2(math.e)  # exp2 is quicker than exp


def vocabulary_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, kernels: Kernels = _PLAIN
) -> Tensor:
    """[2]: the summed loss and the number of correct predictions."""
    device, dtype, learning = states.device.type, product_dtype(weight), torch.is_grad_enabled()
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    with torch.autocast(device, enabled=False):
        states = states.to(weight.dtype)
        if device == "cpu" and dtype == weight.dtype:
            spare = -len(labels) % _ALIGNMENT
            states, labels = pad(states, (0, 0, 0, spare)), pad(labels, (0, spare), value=IGNORED)
            unshifted = kernels.fast_math and learning and dtype == torch.float32
            sums: Tensor = _CpuLoss.apply(states, weight, bias, labels, learning, unshifted)
        else:
            compiled = kernels.compile and kernels.static_shapes
            sums = GpuLoss.apply(states, weight, bias, labels, dtype, learning, compiled)
    return sums


class _CpuLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        learning: bool,
        unshifted: bool,
    ) -> Tensor:
        size, width = len(weight), _SLICE
        # Each chunk reads all the weights and their gradient, so fewer are quicker.
        most = _CHUNK_LOGITS * (2 if unshifted else 1)
        chunks = max(1, math.ceil(len(labels) * size / most))
        chunk = _ALIGNMENT * max(1, math.ceil(len(labels) / chunks / _ALIGNMENT))
        weights = weight.split(width)
        biases = (bias * _LOG2_E)[:, None].split(width)
        buffer = weight.new_empty(0)
        sums = weight.new_zeros(2)
        if learning:
            ctx.gradients = [torch.zeros_like(tensor) for tensor in (states, weight, bias)]

        for first in range(0, len(labels), chunk):
            if unshifted:
                own = slice(first, first + chunk)
                gradients = [ctx.gradients[0][own], *ctx.gradients[1:]]
                found = unshifted_loss(states[own], weight, bias, labels[own], gradients)
                if found is not None:
                    sums += found
                    continue
            part, counted = states[first : first + chunk], labels[first : first + chunk] != IGNORED
            where = labels[None, first : first + chunk].clamp(min=0)
            logits = buffer.resize_(size, len(part))
            scaled = (part * _LOG2_E).T
            tops = [
                _column_maxima(torch.addmm(offsets, rows, scaled, out=out))
                for out, rows, offsets in zip(logits.split(width), weights, biases, strict=True)
            ]

            top = torch.stack(tops).amax(dim=0)
            shortfall = top - logits.gather(0, where)[0]
            slices = logits.split(width)
            totals = torch.stack([each.sub_(top).exp2_().sum(dim=0) for each in slices]).sum(dim=0)
            sums[0] += ((shortfall / _LOG2_E + totals.log()) * counted).sum()
            sums[1] += ((shortfall == 0) & counted).sum()
            if not learning:
                continue

            # The gradient of a logit is its probability, less 1 at the label.
            logits.scatter_add_(0, where, -totals[None])
            factors = counted / totals
            of_states, of_weight, of_bias = ctx.gradients
            for each, rows, of_rows, of_offsets in zip(
                slices, weights, of_weight.split(width), of_bias.split(width), strict=True
            ):
                of_offsets += each.mul_(factors).sum(dim=1)
                of_states[first : first + chunk].addmm_(each.T, rows)
                of_rows.addmm_(each, part)
        return sums

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [gradient.mul_(upstream[0][0]) for gradient in ctx.gradients]
        del ctx.gradients  # so that autograd can keep them without a copy
        return *gradients, None, None, None


def _column_maxima(matrix: Tensor) -> Tensor:
    """In two stages where it can be, which a CPU does in half the time."""
    if len(matrix) % 64 == 0:
        matrix = matrix.view(-1, 64, matrix.shape[1]).amax(dim=1)
    return matrix.amax(dim=0)
