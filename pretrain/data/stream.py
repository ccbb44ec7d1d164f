"""Serving batches. Row `k` of a run, with its mask, is a function of the seed and `k` alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pretrain.data.packing import PackedRows
from pretrain.data.tables import Column
from pretrain.masking.documents import Documents, Ints
from pretrain.masking.masker import IGNORED, DocumentMasker
from pretrain.model.batch import Batch, as_batch
from pretrain.objectives.mlm import PADDING_DOCUMENT, STRUCTURE_TOKENS, Rows, mlm_rows
from pretrain.seeding import derive, key, permute


@dataclass(frozen=True)
class MaskedRows:
    """The endless sequence of a run's rows: every epoch in a new order, with its own masks."""

    packed: PackedRows
    masker: DocumentMasker
    seed: int
    layers: Mapping[str, Column] = field(default_factory=dict)

    def read(self, numbers: Ints, progress: float = 0.0) -> Rows:
        documents, per_row = self.documents(numbers)
        masked = self.masker(documents, progress)
        return mlm_rows(documents, masked, per_row, self.packed.row_length, self.masker.vocabulary)

    def documents(self, numbers: Ints) -> tuple[Documents, Ints]:
        """The documents of these rows, keyed for masking, and how many each row holds."""
        epochs, places = np.divmod(numbers, len(self.packed))
        rows = permute(places, len(self.packed), derive(key(self.seed, "order"), epochs))
        copies = self.masker.strategy.copies
        keys = derive(derive(key(self.seed, "mask"), epochs % copies if copies else epochs), rows)
        return self.packed.read(rows, keys, self.layers)


def progress_at(step: int, last_step: int) -> float:
    """What a schedule follows: 0 at step 1, and 1 at the last."""
    return (step - 1) / max(1, last_step - 1)


class Share(NamedTuple):
    """One process's part of an optimiser step."""

    step: int  # counted from 1
    micro_batches: list[Batch]
    targets: int
    content_tokens: int  # the text's own
    tokens: int  # with [CLS] and [SEP], without padding


@dataclass
class StepStream(IterableDataset[Share]):
    """Counts through the steps. Ranks divide a step's rows, and loader workers take turns."""

    rows: MaskedRows
    steps: range
    batch_size: int
    micro_batch_size: int
    rank: int = 0
    world_size: int = 1
    last_step: int = 1  # of the whole run, which `steps` may be a part of

    def __iter__(self) -> Iterator[Share]:
        worker = get_worker_info()
        for step in self.steps[worker.id :: worker.num_workers] if worker else self.steps:
            yield self._share(step)

    def loader(self, workers: int, device: torch.device) -> Iterator[Share]:
        """Not for accelerate to prepare: the stream shards itself, and would be sharded twice."""
        loader = DataLoader(
            self,
            batch_size=None,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )
        return iter(loader)

    def _share(self, step: int) -> Share:
        numbers = np.arange((step - 1) * self.batch_size, step * self.batch_size)
        mine = np.array_split(numbers, self.world_size)[self.rank]
        if not len(mine):
            # A rank left without rows must still join in the gradient exchange.
            idle = self.rows.read(numbers[:1])
            idle["labels"].fill(IGNORED)
            return Share(step, [as_batch(idle)], targets=0, content_tokens=0, tokens=0)
        rows = self.rows.read(mine, progress_at(step, self.last_step))
        tokens = int((rows["document_ids"] != PADDING_DOCUMENT).sum())
        documents = int((rows["document_ids"].max(axis=1) + 1).sum())
        size = self.micro_batch_size
        return Share(
            step,
            micro_batches=[
                as_batch({name: array[first : first + size] for name, array in rows.items()})
                for first in range(0, len(mine), size)
            ],
            targets=int((rows["labels"] != IGNORED).sum()),
            content_tokens=tokens - STRUCTURE_TOKENS * documents,
            tokens=tokens,
        )
