"""The update of an embedding table that no decoder shares, of which a step reads a few rows.

Such a table has no momentum and no weight decay, so AdamW would leave its other rows where they
are. This is the same update on the step's rows alone, in AdamW's own state.
"""

from typing import Any

import torch
from torch import Tensor, nn


class SparseRows:
    def __init__(self, table: nn.Embedding, optimiser: Any) -> None:
        table.sparse = True
        self._weight, self._optimiser = table.weight, optimiser

    def to_clip(self, parameters: list[Tensor]) -> list[Tensor]:
        """Take the table's gradient, and return the parameters with its rows in its place."""
        assert self._weight.grad is not None
        gradient, self._weight.grad = self._weight.grad.coalesce(), None
        self._numbers, rows = gradient.indices()[0], torch.empty_like(gradient.values())
        rows.grad = self._gradient = gradient.values()
        return [rows if each is self._weight else each for each in parameters]

    @torch.no_grad()
    def update(self) -> None:
        weight, numbers, gradient = self._weight, self._numbers, self._gradient
        group = next(g for g in self._optimiser.param_groups if g["params"][0] is weight)
        if not (state := self._optimiser.state[weight]):
            state["step"] = torch.zeros(())
            state.update({name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")})
        decay, step = group["betas"][1], state["step"].add_(1).item()
        squares = state["exp_avg_sq"].mul_(decay).index_add_(0, numbers, gradient**2 * (1 - decay))
        sizes = (squares[numbers] / (1 - decay**step)).sqrt_().add_(group["eps"])
        weight.index_add_(0, numbers, gradient / sizes * -group["lr"])
