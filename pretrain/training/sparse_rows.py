"""The gradient of an embedding table that no decoder shares, of which a step reads a few rows.

A dense gradient would be cleared, measured and scaled whole in every step. Here only AdamW passes
over the whole table, and its update is the same.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class SparseRows:
    def __init__(self, table: nn.Embedding) -> None:
        table.sparse = True
        self._weight, self._zeros = table.weight, torch.zeros_like(table.weight)

    def to_clip(self, parameters: list[Tensor]) -> list[Tensor]:
        """Return the parameters, with one that holds the step's rows in place of the table."""
        gradient = self._weight.grad
        assert gradient is not None
        gradient = gradient.coalesce()
        self._numbers, self._rows = gradient.indices()[0], torch.empty_like(gradient.values())
        self._rows.grad = self._gradient = gradient.values()
        return [self._rows if each is self._weight else each for each in parameters]

    @contextmanager
    def made_dense(self) -> Iterator[None]:
        """Give the table those rows' gradient, as clipped, among zeros."""
        self._weight.grad = self._zeros.index_copy_(0, self._numbers, self._gradient)
        yield
        self._zeros.index_fill_(0, self._numbers, 0)
