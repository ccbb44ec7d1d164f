"""A step's micro-batches in one buffer.

Each tensor that leaves a loader worker takes a file descriptor, and each that goes to a GPU takes
a copy. So a step is handed over as one tensor, whatever its number of micro-batches.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pretrain.arrays import Batch

_ALIGNMENT = 64  # bytes; compiled kernels copy an input that is not aligned


class Field(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: torch.Size
    start: int
    stop: int


Layout = tuple[tuple[Field, ...], ...]


@dataclass(frozen=True)
class MicroBatches:
    data: Tensor  # bytes
    layout: Layout

    @classmethod
    def of(cls, batches: list[Batch]) -> Self:
        layout, size = [], 0
        for batch in batches:
            fields = []
            for name, each in batch.items():
                fields.append(Field(name, each.dtype, each.shape, size, size + each.nbytes))
                size += each.nbytes + -each.nbytes % _ALIGNMENT
            layout.append(tuple(fields))
        joined = cls(torch.zeros(size, dtype=torch.uint8), tuple(layout))
        for views, batch in zip(joined, batches, strict=True):
            for name, view in views.items():
                view.copy_(batch[name])
        return joined

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Iterator[Batch]:
        for fields in self.layout:
            yield {
                name: self.data[start:stop].view(dtype).view(shape)
                for name, dtype, shape, start, stop in fields
            }

    def pin_memory(self) -> Self:
        """Pin the buffer. `DataLoader` calls this."""
        return replace(self, data=self.data.pin_memory())

    def to(self, device: torch.device) -> Self:
        return replace(self, data=self.data.to(device, non_blocking=True))
