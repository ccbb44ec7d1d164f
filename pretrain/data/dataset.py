"""Serving batches. Row `k` of a run, with its mask, is a function of the seed and `k` alone."""

import signal
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pretrain.arrays import Batch, Ints
from pretrain.corpus.tables import Column
from pretrain.data.collate import as_batch
from pretrain.data.packing import PackedRows
from pretrain.data.pairs import PairRows
from pretrain.data.rows import Counts, Examples, Rows, without_labels
from pretrain.data.sampler import Mixture, shuffled_rows
from pretrain.masking.masker import DocumentMasker
from pretrain.objectives.base import MLM, Objective
from pretrain.seeding import derive, key


@dataclass(frozen=True)
class MaskedRows:
    """The endless sequence of a run's rows: every epoch in a new order, with its own masks."""

    packed: PackedRows | PairRows
    masker: DocumentMasker
    seed: int
    layers: Mapping[str, Column] = field(default_factory=dict)
    objective: Objective = MLM
    mixture: Mixture | None = None

    def read(self, numbers: Ints, progress: float = 0.0) -> Rows:
        return self.counted(numbers, progress)[0]

    def counted(self, numbers: Ints, progress: float) -> tuple[Rows, Counts]:
        examples, length = self.examples(numbers), self.packed.row_length
        masked = self.masker(examples.documents, progress)
        rows = self.objective.rows(examples, masked, length, self.masker.vocabulary)
        return rows, Counts.of(rows, len(masked.labels), length)

    def examples(self, numbers: Ints) -> Examples:
        """The text of these rows, keyed for masking."""
        if self.mixture:
            epochs, rows = self.mixture.rows(numbers, self.seed)
        else:
            epochs, rows = shuffled_rows(numbers, len(self.packed), key(self.seed, "order"))
        copies = self.masker.strategy.copies
        keys = derive(derive(key(self.seed, "mask"), epochs % copies if copies else epochs), rows)
        return self.packed.read(rows, keys, self.layers)


def progress_at(step: int, last_step: int) -> float:
    """What a schedule follows: 0 at step 1, and 1 at the last."""
    return (step - 1) / max(1, last_step - 1)


class RankBatch(NamedTuple):
    """One process's part of an optimiser step."""

    step: int  # counted from 1
    micro_batches: list[Batch]
    counts: Counts


@dataclass
class StepStream(IterableDataset[RankBatch]):
    """Counts through the steps. Ranks divide a step's rows, and loader workers take turns."""

    rows: MaskedRows
    steps: range
    batch_size: int
    micro_batch_size: int
    rank: int = 0
    world_size: int = 1
    last_step: int = 1  # of the whole run, which `steps` may be a part of

    def __iter__(self) -> Iterator[RankBatch]:
        worker = get_worker_info()
        for step in self.steps[worker.id :: worker.num_workers] if worker else self.steps:
            yield self._share(step)

    def loader(self, workers: int, device: torch.device) -> Generator[RankBatch]:
        """Not for accelerate to prepare: the stream shards itself, and would be sharded twice."""
        loader = DataLoader(
            self,
            batch_size=None,
            num_workers=workers,
            worker_init_fn=_leave_stopping_to_the_trainer,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )
        shares: Any = iter(loader)
        try:
            yield from shares
        finally:
            if workers:  # they ignore the SIGTERM with which Python would end them on exit
                shares._shutdown_workers()
                for worker in shares._workers:
                    worker.kill()

    def _share(self, step: int) -> RankBatch:
        numbers = np.arange((step - 1) * self.batch_size, step * self.batch_size)
        mine = np.array_split(numbers, self.world_size)[self.rank]
        if not len(mine):
            # A rank left without rows must still join in the gradient exchange.
            return RankBatch(
                step, [as_batch(without_labels(self.rows.read(numbers[:1])))], Counts()
            )
        rows, counts = self.rows.counted(mine, progress_at(step, self.last_step))
        size = self.micro_batch_size
        batches = [
            as_batch({name: array[first : first + size] for name, array in rows.items()})
            for first in range(0, len(mine), size)
        ]
        return RankBatch(step, batches, counts)


def _leave_stopping_to_the_trainer(_: int) -> None:
    """Ctrl-C and Slurm signal every process, and the trainer needs one more batch to stop on."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


@dataclass(frozen=True)
class PretrainingDataset:
    train: MaskedRows
    coverage: dict[str, str]  # a sentence for each source of units, and for the pairs
    fingerprints: dict[str, str | None]  # what must be unchanged for a run to resume
    validation: MaskedRows | None = None  # under the same objective, unless that is filling blanks
