"""What `train.fast_math` allows on a CPU: the same arithmetic, faster, and rounded differently.

torch multiplies float32 matrices with MKL, which leaves much of an AMD processor unused. Its oneDNN
is the quicker for two of a linear layer's three products.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.arrays import IGNORED

_SLICE = 1024  # of the vocabulary, so that its logits stay in the cache
_LARGEST_POWER = 1e25  # so that float32 holds a softmax's products and quotients
_LOG2_E = math.log2(math.e)  # exp2 is quicker than exp


def applies_to(tensor: Tensor) -> bool:
    plain = tensor.is_cpu and tensor.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain and torch.backends.mkldnn.is_available() and not torch.compiler.is_compiling()


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return product


def fast_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """For whole rows only: oneDNN generates code for each shape, and the targets' count varies."""
    quicker = inputs.ndim == 3 and applies_to(inputs)
    outputs: Tensor = _Linear.apply(inputs, layer.weight, layer.bias) if quicker else layer(inputs)
    return outputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
        (inputs, weight), errors = ctx.saved_tensors, upstream[0].flatten(0, 1)
        of_inputs = _product(errors, weight.T).view_as(inputs)
        return of_inputs, errors.T @ inputs.flatten(0, 1), errors.sum(dim=0)


def unshifted_loss(
    states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, gradients: list[Tensor]
) -> Tensor | None:
    """As `vocabulary_loss`, adding to the gradients of the first three. None if it cannot.

    The largest logit is not subtracted first, so a slice is exponentiated and used at once. That
    holds while the logits stay within about 57 of 0. The softmax's division is left to the states.
    """
    counted, labels = labels != IGNORED, labels.clamp(min=0)
    scaled, slices = states * _LOG2_E, list[Tensor]()
    totals, tops = states.new_zeros(2, len(states))
    expected = torch.zeros_like(states)
    for rows, offsets in zip(weight.split(_SLICE), (bias * _LOG2_E).split(_SLICE), strict=True):
        slices.append(powers := _product(scaled, rows, offsets).exp2_())
        totals += powers.sum(dim=1)
        tops = tops.maximum(powers.amax(dim=1))
        expected += _product(powers, rows.T)
    if not 1 / _LARGEST_POWER < totals.min() <= totals.max() < _LARGEST_POWER:
        return None
    own = (states * weight[labels]).sum(dim=1) + bias[labels]
    losses, correct = totals.log() - own, own > tops.log() - 1e-5

    # The gradient of a logit is its probability, less 1 at the label.
    of_states, of_weight, of_bias = gradients
    factors, signs = counted / totals, -counted.to(states.dtype)
    of_states += expected * factors[:, None] + weight[labels] * signs[:, None]
    divided = states * factors[:, None]
    for powers, of_rows, of_offsets in zip(
        slices, of_weight.split(_SLICE), of_bias.split(_SLICE), strict=True
    ):
        of_rows.addmm_(powers.T, divided)
        of_offsets.add_(factors @ powers)
    of_weight.index_add_(0, labels, states * signs[:, None])
    of_bias.index_add_(0, labels, signs)
    return torch.stack([losses[counted].sum(), correct[counted].sum()])
