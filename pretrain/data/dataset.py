"""Serving batches. Row `k` of a run, with its mask, is a function of the seed and `k` alone."""

import signal
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pretrain.arrays import Batch, Ints
from pretrain.cache.tables import Column
from pretrain.data.buffer import MicroBatches
from pretrain.data.rows import PADDING_DOCUMENT, Examples, Rows, RowSource
from pretrain.data.sampler import Mixture, shuffled_rows
from pretrain.data.schedule import Schedule
from pretrain.data.shapes import StaticShapes
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import DocumentMasker, Masked
from pretrain.metrics import Totals
from pretrain.seeding import derive, key


class RowLayout(Protocol):
    """What the dataset needs of an objective."""

    def rows(self, examples: Examples, masked: Masked, length: int, ids: Vocabulary) -> Rows: ...
    def collate(self, rows: Rows) -> Batch: ...
    def counts(self, batch: Batch) -> Totals: ...


@dataclass(frozen=True)
class MaskedRows:
    """The endless sequence of a run's rows: every epoch in a new order, with its own masks."""

    packed: RowSource
    masker: DocumentMasker
    objective: RowLayout
    seed: int
    unit_tags: Mapping[str, Column] = field(default_factory=dict)
    mixture: Mixture | None = None

    def read(self, numbers: Ints, progress: float = 0.0) -> Rows:
        return self._rows(self.examples(numbers), progress)

    def batches(self, numbers: Ints, size: int, progress: float) -> tuple[list[Batch], Totals]:
        """Return micro-batches of at most `size` rows, and their counts of targets and tokens."""
        rows = self._rows(examples := self.examples(numbers), progress)
        batches = [
            self.objective.collate(
                {name: each[first : first + size] for name, each in rows.items()}
            )
            for first in range(0, len(numbers), size)
        ]
        # `tokens` has [CLS] and [SEP] too, but neither padding nor added positions.
        real = rows["document_ids"][:, : self.packed.row_length] != PADDING_DOCUMENT
        tokens = Totals(content_tokens=len(examples.documents.tokens), tokens=int(real.sum()))
        return batches, sum(map(self.objective.counts, batches), tokens)

    def _rows(self, examples: Examples, progress: float) -> Rows:
        masked = self.masker(examples.documents, progress)
        return self.objective.rows(examples, masked, self.packed.row_length, self.masker.vocabulary)

    def examples(self, numbers: Ints) -> Examples:
        """Return the text of these rows, keyed for masking."""
        if self.mixture:
            epochs, rows = self.mixture.rows(numbers, self.seed)
        else:
            epochs, rows = shuffled_rows(numbers, len(self.packed), key(self.seed, "order"))
        copies = self.masker.strategy.copies
        keys = derive(derive(key(self.seed, "mask"), epochs % copies if copies else epochs), rows)
        return self.packed.read(rows, keys, self.unit_tags)


class RankBatch(NamedTuple):
    """One process's part of an optimiser step."""

    step: int  # counted from 1
    micro_batches: MicroBatches
    counts: Totals
    idle: bool = False  # its rows count for nothing


def rank_batch(
    step: int,
    numbers: Ints,
    rank: int,
    world_size: int,
    read: Callable[[Ints], tuple[list[Batch], Totals]],
) -> RankBatch:
    """Return a rank's share of a step. One without rows runs the first, to join the exchange."""
    idle = not len(mine := np.array_split(numbers, world_size)[rank])
    batches, counts = read(numbers[:1] if idle else mine)
    counts = Totals(dict.fromkeys(counts, 0)) if idle else counts
    return RankBatch(step, MicroBatches.of(batches), counts, idle)


@dataclass
class StepStream(IterableDataset[RankBatch]):
    """The batches of a range of steps. Ranks divide a step's rows, and workers take turns."""

    rows: MaskedRows
    steps: range
    batch_size: int
    micro_batch_size: int
    rank: int = 0
    world_size: int = 1
    # Of the whole run, which `steps` may be a part of.
    schedule: Schedule = field(default_factory=lambda: Schedule(1))
    shapes: StaticShapes | None = None
    sampler: Callable[[int], Batch] | None = None  # of each step's part of the vocabulary

    def __iter__(self) -> Iterator[RankBatch]:
        worker = get_worker_info()
        for step in self.steps[worker.id :: worker.num_workers] if worker else self.steps:
            numbers = np.arange(*self.schedule.row_range(step, self.batch_size))
            read = partial(self._read, step)
            yield rank_batch(step, numbers, self.rank, self.world_size, read)

    def _read(self, step: int, numbers: Ints) -> tuple[list[Batch], Totals]:
        progress = self.schedule.progress(step)
        batches, counts = self.rows.batches(numbers, self.micro_batch_size, progress)
        batches = self.shapes.padded(batches) if self.shapes else batches
        sample = self.sampler(step) if self.sampler else {}
        return [batch | sample for batch in batches], counts

    def loader(
        self, workers: int | None, device: torch.device, timeout_seconds: int = 0
    ) -> Generator[RankBatch]:
        """Yield the batches. accelerate must not prepare this loader, which shards itself."""
        loader = DataLoader(
            self,
            batch_size=None,
            num_workers=workers or 0,
            timeout=timeout_seconds if workers else 0,
            worker_init_fn=_leave_stopping_to_the_trainer,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )
        batches: Any = iter(loader)
        try:
            yield from batches
        except (OSError, EOFError) as error:
            # A worker that dies while handing over a batch shows only as a broken connection.
            if workers and wait([worker.sentinel for worker in batches._workers], timeout=1):
                raise RuntimeError("DataLoader worker (pid unknown) died") from error
            raise
        finally:
            if workers:  # they ignore the SIGTERM with which Python would end them on exit
                batches._shutdown_workers()
                for worker in batches._workers:
                    worker.kill()


def _leave_stopping_to_the_trainer(_: int) -> None:
    """Ignore Ctrl-C and Slurm's signal in a worker: the trainer needs one more batch to stop."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


@dataclass(frozen=True)
class PretrainingDataset:
    train: MaskedRows
    coverage: dict[str, str]  # a sentence for each source of units, and for the pairs
    fingerprints: dict[str, str | None]  # what must be unchanged for a run to resume
    validation: MaskedRows | None = None  # under the same objective, unless that is plain MLM
