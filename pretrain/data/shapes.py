"""Static shapes: padding the arrays whose lengths follow the number of targets or of documents.

A compiled kernel, a CUDA graph and an attention plan each serve one shape.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Self

import torch
from torch.nn.functional import pad

from pretrain.arrays import IGNORED, Batch

_DEVIATIONS = 4  # above the mean, so that few steps overflow
_GROWTH = 1.5  # of all capacities at once, for a step that does
_ALIGNMENT = 8
_VARYING = ("outputs", "output_grid", "output_places", "document_starts")


@dataclass(frozen=True)
class StaticShapes:
    capacities: dict[str, float]  # of each such array's last dimension

    @classmethod
    def fitting(cls, samples: Iterable[list[Batch]]) -> Self:
        """Choose capacities from samples, each the micro-batches from one point of the run."""
        capacities = dict[str, float]()
        for batches in samples:
            lengths = [_lengths(_with_documents(batch)) for batch in batches]
            for name in lengths[0]:
                seen = [each[name] for each in lengths]
                usual = max(1, *seen, fmean(seen) + _DEVIATIONS * pstdev(seen))
                capacities[name] = max(usual, capacities.get(name, 0))
        return cls(capacities)

    def padded(self, batches: list[Batch]) -> list[Batch]:
        """Pad a step's micro-batches. Padding has the label -100, and reads the first position."""
        batches = list(map(_with_documents, batches))
        lengths, scale = [pair for batch in batches for pair in _lengths(batch).items()], 1.0
        while any(length > self._capacity(name, scale) for name, length in lengths):
            scale *= _GROWTH
        return [self._padded(batch, scale) for batch in batches]

    def _capacity(self, name: str, scale: float) -> int:
        return _ALIGNMENT * math.ceil(self.capacities[name] * scale / _ALIGNMENT)

    def _padded(self, batch: Batch, scale: float) -> Batch:
        places, old_width = batch["output_places"], batch["output_grid"].shape[1]
        widening = self._capacity("output_grid", scale) - old_width
        padded = batch | {"output_places": places + places // old_width * widening}
        for name, length in _lengths(batch).items():
            filler = IGNORED if name.endswith("/labels") else 0
            if name == "document_starts":  # empty documents at the end
                filler = batch["input_ids"].numel()
            spare = self._capacity(name, scale) - length
            padded[name] = pad(padded[name], (0, spare), value=filler)
        return dict(sorted(padded.items()))


def _lengths(batch: Batch) -> dict[str, int]:
    return {name: each.shape[-1] for name, each in batch.items() if name in _VARYING or "/" in name}


def _with_documents(batch: Batch) -> Batch:
    """Add the documents' ids and starts, which a batch of one document a row lacks."""
    if "document_ids" in batch:
        return batch
    ids = batch["input_ids"]
    starts = torch.arange(0, ids.numel() + 1, ids.shape[1], dtype=torch.int32)
    return batch | {"document_ids": torch.zeros_like(ids), "document_starts": starts}
