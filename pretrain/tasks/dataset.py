"""The batches of each step of a fine-tune."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count

import numpy as np

from pretrain.arrays import Batch, Ints
from pretrain.data.dataset import RankBatch, rank_batch
from pretrain.metrics import Totals
from pretrain.model.inference import Row, padded
from pretrain.seeding import derive, key, permute

_SORTED_BATCHES = 16  # so many at a time are sorted by length, to save padding


@dataclass(frozen=True)
class TaskDataset:
    rows: list[Row]
    pad_id: int
    batch_size: int
    micro_batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    def batches(self, taken: int, rank: int, world_size: int) -> Generator[RankBatch]:
        """Yield a rank's batches without end, from the step after those that are `taken`."""
        size, turns = self.batch_size, self.steps_per_epoch
        lengths = np.array([len(row.input_ids) for row in self.rows])
        numbers = np.arange(len(self.rows))
        for epoch in count(taken // turns):
            of_rows, of_turns = derive(key(self.seed, "examples", epoch), [0, 1])
            order = permute(numbers, len(numbers), of_rows)
            order = order[np.lexsort((lengths[order], numbers // (size * _SORTED_BATCHES)))]
            shuffled = permute(np.arange(turns), turns, of_turns).tolist()
            for step, turn in enumerate(shuffled, start=epoch * turns + 1):
                if step > taken:
                    yield rank_batch(
                        step, order[turn * size :][:size], rank, world_size, self._read
                    )

    def _read(self, numbers: Ints) -> tuple[list[Batch], Totals]:
        rows, size = [self.rows[number] for number in numbers], self.micro_batch_size
        counts = Totals(
            labels=sum(row.label_count for row in rows),
            tokens=sum(len(row.input_ids) for row in rows),
        )
        return [padded(rows[i : i + size], self.pad_id) for i in range(0, len(rows), size)], counts
