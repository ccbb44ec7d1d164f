"""Muon (Jordan et al., 2024) for the layers' matrices, with AdamW for every other parameter.

Muon replaces a matrix's momentum by the nearest orthogonal matrix, roughly. torch's own does so in
bfloat16, a matrix at a time: most CPUs only emulate that, and its rounding would set runs on
different numbers of ranks apart.
"""

import re
from collections import defaultdict
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW

from pretrain.config.train import LoopSettings
from pretrain.training.optimiser import adamw_options, parameter_groups

_IN_A_LAYER = re.compile(r"\.layers?\.\d+\.")
_MOMENTUM = 0.95
# Each step's odd quintic is the nearest to 1 over the range that the step before leaves, as in
# Amsel et al. (2025). Together they bring singular values from 0.007 to 1 within 0.4 of 1.
_QUINTICS = ((8.1369, -23.4038, 16.972), (3.7683, -2.7615, 0.5243), (2.9243, -2.15, 0.4576))
# An update gets this root mean square, as AdamW's has, so that the two share a learning rate.
_UPDATE_SIZE = 0.2


class Muon(AdamW):
    def __init__(self, model: nn.Module, settings: LoopSettings) -> None:
        matrices, *rest = parameter_groups(model)
        hidden, others = list[Any](), list[Any]()
        for name, weight in matrices["params"]:
            is_hidden = _IN_A_LAYER.search(name) and weight.ndim == 2  # and not a convolution
            (hidden if is_hidden else others).append((name, weight))
        super().__init__([{"params": hidden}, {"params": others}, *rest], **adamw_options(settings))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        if matrices := [each for each in group["params"] if each.grad is not None]:
            self._move(matrices, group["lr"], group["weight_decay"])
        super().step()

    def _move(self, matrices: list[Any], rate: float | Tensor, decay: float) -> None:
        for matrix in matrices:
            if not self.state[matrix]:  # AdamW's loader expects a `step` in every state
                self.state[matrix].update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        # fp16's loss scaler leaves it to a fused optimiser to skip an overflow, without a wait.
        if (overflowed := getattr(self, "found_inf", None)) is not None:
            rate = rate * (sound := overflowed == 0)
            gradients = [torch.where(sound, *pair) for pair in zip(gradients, momenta, strict=True)]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # Nesterov's
        torch._foreach_mul_(matrices, 1 - rate * decay)
        by_shape = defaultdict(list)
        for matrix, nesterov in zip(matrices, gradients, strict=True):
            matrix.grad = None  # so that AdamW leaves it alone
            wide = (matrix.T, nesterov.T) if len(matrix) > matrix.shape[1] else (matrix, nesterov)
            by_shape[wide[0].shape].append(wide)
        for (_, longer), alike in by_shape.items():
            updates = orthogonalised(torch.stack([update for _, update in alike]))
            updates *= rate * _UPDATE_SIZE * longer**0.5
            torch._foreach_sub_([matrix for matrix, _ in alike], updates.unbind())


def orthogonalised(wide: Tensor) -> Tensor:
    """Bring the singular values of [matrices, rows, columns] near 1, and keep the vectors.

    The Newton-Schulz steps act on the small Gram matrix, so only two products have the long side.
    """
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    gram = wide @ wide.mT
    square = gram @ gram
    # This bounds the largest eigenvalue closely, so that few steps need lift the small ones.
    bound: Tensor = square.norm(dim=(1, 2), keepdim=True).sqrt().clamp(min=1e-7)
    gram, square, factors = gram / bound, square / bound**2, list[Tensor]()
    for linear, cubic, quintic in _QUINTICS:
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
            square = gram @ gram
        factors.append(torch.add(cubic * gram, square, alpha=quintic))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return reduce(torch.matmul, factors) * bound.rsqrt() @ wide
