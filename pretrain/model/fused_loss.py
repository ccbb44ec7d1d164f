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
from pretrain.model.fast_math import applies_to, unshifted_loss

_CHUNK_LOGITS = {"cpu": 1 << 24, "cuda": 1 << 28}
# A CPU makes its several passes over one slice of the vocabulary while that is in its cache.
_CPU_SLICE = 2048
_ALIGNMENT = 16  # of the number of targets, for vector units and tensor cores
_LOG2_E = math.log2(math.e)  # exp2 is quicker than exp


def vocabulary_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, fast_math: bool = False
) -> Tensor:
    """[2]: the summed loss and the number of correct predictions."""
    device = states.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    spare = -len(labels) % _ALIGNMENT
    unshifted = fast_math and torch.is_grad_enabled() and applies_to(states)
    with torch.autocast(device, enabled=False):
        sums: Tensor = _Loss.apply(
            pad(states, (0, 0, 0, spare)).to(weight.dtype),
            weight,
            weight.new_zeros(len(weight)) if bias is None else bias,
            pad(labels, (0, spare), value=IGNORED),
            dtype,
            torch.is_grad_enabled(),
            unshifted,
        )
    return sums


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        dtype: torch.dtype,
        learning: bool,
        unshifted: bool,
    ) -> Tensor:
        size, on_cpu = len(weight), weight.device.type == "cpu"
        # Each chunk reads all the weights and their gradient, so fewer are quicker.
        most = _CHUNK_LOGITS["cpu" if on_cpu else "cuda"] * (2 if unshifted else 1)
        chunks = max(1, math.ceil(len(labels) * size / most))
        chunk = _ALIGNMENT * max(1, math.ceil(len(labels) / chunks / _ALIGNMENT))
        width = _CPU_SLICE if on_cpu else size
        weights = weight.to(dtype).split(width)
        biases = (bias * _LOG2_E).to(dtype)[:, None].split(width)
        buffer = weight.new_empty(0, dtype=dtype)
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
            scaled = (part * _LOG2_E).to(dtype).T
            tops = [
                _column_maxima(torch.addmm(offsets, rows, scaled, out=out))
                for out, rows, offsets in zip(logits.split(width), weights, biases, strict=True)
            ]

            scores, top = logits.to(weight.dtype), torch.stack(tops).amax(dim=0)
            shortfall = top - scores.gather(0, where)[0]
            # In half precision the best logits often tie, and a tie counts only in part.
            ties = 1 if dtype == weight.dtype else (scores == top).sum(dim=0).clamp(min=1)
            slices = scores.split(width)
            totals = torch.stack([each.sub_(top).exp2_().sum(dim=0) for each in slices]).sum(dim=0)
            sums[0] += ((shortfall / _LOG2_E + totals.log()) * counted).sum()
            sums[1] += (((shortfall == 0) & counted) / ties).sum()
            if not learning:
                continue

            # The gradient of a logit is its probability, less 1 at the label.
            scores.scatter_add_(0, where, -totals[None])
            factors, inputs = counted / totals, part.to(dtype)
            of_states, of_weight, of_bias = ctx.gradients
            for each, rows, of_rows, of_offsets in zip(
                slices, weights, of_weight.split(width), of_bias.split(width), strict=True
            ):
                of_offsets += each.mul_(factors).sum(dim=1)
                errors = each.to(dtype)
                _add_product(of_states[first : first + chunk], errors.T, rows)
                _add_product(of_rows, errors, inputs)
        return sums

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [gradient.mul_(upstream[0][0]) for gradient in ctx.gradients]
        del ctx.gradients  # so that autograd can keep them without a copy
        return *gradients, None, None, None, None


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total += left @ right


def _column_maxima(matrix: Tensor) -> Tensor:
    """In two stages where it can be, which a CPU does in half the time."""
    if len(matrix) % 64 == 0:
        matrix = matrix.view(-1, 64, matrix.shape[1]).amax(dim=1)
    return matrix.amax(dim=0)
