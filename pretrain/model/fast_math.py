"""What `train.fast_math` allows on a CPU: the vocabulary's loss in fewer passes over the logits."""

import math

import torch
from torch import Tensor

from pretrain.arrays import IGNORED

_SLICE = 1024  # of the vocabulary, so that its logits stay in the cache
_LARGEST_POWER = 1e25  # so that float32 holds a softmax's products and quotients
_LOG2_E = math.log2(math.e)  # exp2 is quicker than exp


def unshifted_loss(
    states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, gradients: list[Tensor]
) -> Tensor | None:
    """As `vocabulary_loss`, adding to the gradients of the first three. None if it cannot.

    The largest logit is not subtracted first, so a slice is exponentiated and used at once. That
    holds while the logits stay within about 57 of 0. The softmax's division is left to the states.
    """
    counted, labels = labels != IGNORED, labels.clamp(min=0)
    scaled, slices = (states * _LOG2_E).T, list[Tensor]()
    totals, tops = states.new_zeros(2, len(states))
    expected = torch.zeros_like(states)
    biases = (bias * _LOG2_E)[:, None].split(_SLICE)
    for rows, offsets in zip(weight.split(_SLICE), biases, strict=True):
        slices.append(powers := torch.addmm(offsets, rows, scaled).exp2_())
        totals += powers.sum(dim=0)
        tops = tops.maximum(powers.amax(dim=0))
        expected.addmm_(powers.T, rows)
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
        of_rows.addmm_(powers, divided)
        of_offsets.addmv_(powers, factors)
    of_weight.index_add_(0, labels, states * signs[:, None])
    of_bias.index_add_(0, labels, signs)
    return torch.stack([losses[counted].sum(), correct[counted].sum()])
