"""A task's examples as rows of token ids, and the batches of each step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pretrain.arrays import IGNORED, Batch, Ints
from pretrain.data.dataset import RankBatch, rank_batch
from pretrain.metrics import Totals
from pretrain.seeding import derive, key, permute

_SORTED_BATCHES = 16  # so many at a time are sorted by length, to save padding


class Row(NamedTuple):
    input_ids: NDArray[np.int32]
    token_type_ids: NDArray[np.int32] | None
    labels: NDArray[Any]  # one, or one for each position
    scored_positions: Sequence[int] = (0,)  # where the example's own labels are predicted, in order
    label_count: int = 1  # what the loss is averaged over
    was_cut: bool = False


def compact(ids: Sequence[int]) -> NDArray[np.int32]:
    return np.array(ids, dtype=np.int32)


def padded(rows: list[Row], pad_id: int) -> Batch:
    def stacked(arrays: Sequence[Any], padding: int) -> torch.Tensor:
        dtype = np.float32 if arrays[0].dtype.kind == "f" else np.int64
        block = np.full((len(arrays), max(map(len, arrays))), padding, dtype=dtype)
        for line, array in zip(block, arrays, strict=True):
            line[: len(array)] = array
        return torch.from_numpy(block)

    input_ids, segments, labels, *_ = zip(*rows, strict=True)
    batch = {
        "input_ids": stacked(input_ids, pad_id),
        "attention_mask": stacked([np.ones_like(ids) for ids in input_ids], 0),
        "labels": stacked(labels, IGNORED),
    }
    return batch if segments[0] is None else batch | {"token_type_ids": stacked(segments, 0)}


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

    def batches(self, steps: int, rank: int, world_size: int) -> Iterator[RankBatch]:
        size, count = self.batch_size, len(self.rows)
        lengths = np.array([len(row.input_ids) for row in self.rows])
        for step in range(steps):
            epoch, turn = divmod(step, self.steps_per_epoch)
            if not turn:
                of_rows, of_turns = derive(key(self.seed, "examples", epoch), [0, 1])
                order = permute(np.arange(count), count, of_rows)
                groups = np.arange(count) // (size * _SORTED_BATCHES)
                order = order[np.lexsort((lengths[order], groups))]
                turns = permute(np.arange(self.steps_per_epoch), self.steps_per_epoch, of_turns)
            numbers = order[turns[turn] * size :][:size]
            yield rank_batch(step + 1, numbers, rank, world_size, self._read)

    def _read(self, numbers: Ints) -> tuple[list[Batch], Totals]:
        rows, size = [self.rows[number] for number in numbers], self.micro_batch_size
        counts = Totals(
            labels=sum(row.label_count for row in rows),
            tokens=sum(len(row.input_ids) for row in rows),
        )
        return [padded(rows[i : i + size], self.pad_id) for i in range(0, len(rows), size)], counts
