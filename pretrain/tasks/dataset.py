"""The batches of each step of a fine-tune."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import torch

from pretrain.arrays import IGNORED, Batch, Ints
from pretrain.data.dataset import RankBatch, rank_batch
from pretrain.metrics import Totals
from pretrain.model.inference import Row, padded
from pretrain.objectives.auxiliary.shared_tokens import shared_labels
from pretrain.seeding import derive, key, permute

_SORTED_BATCHES = 16  # so many at a time are sorted by length, to save padding
# Of one text in one step. Reading all of its windows costs more, and scores no better.
_SHARE_OF_WINDOWS, _MOST_WINDOWS = 0.25, 16


@dataclass(frozen=True)
class TaskDataset:
    texts: list[list[Row]]  # the windows of each
    pad_id: int
    batch_size: int
    micro_batch_size: int
    seed: int
    dropped_share: float = 0.0  # of the tokens between a row's first and last
    sep_id: int | None = None  # with it, batches of pairs get the shared-token loss's labels

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.texts) / self.batch_size)

    def batches(self, taken: int, rank: int, world_size: int) -> Generator[RankBatch]:
        """Yield a rank's batches without end, from the step after those that are `taken`."""
        size, turns = self.batch_size, self.steps_per_epoch
        lengths = np.array([len(rows[0].input_ids) for rows in self.texts])
        numbers = np.arange(len(self.texts))
        for epoch in count(taken // turns):
            of_rows, of_turns = derive(key(self.seed, "examples", epoch), [0, 1])
            order = permute(numbers, len(numbers), of_rows)
            order = order[np.lexsort((lengths[order], numbers // (size * _SORTED_BATCHES)))]
            shuffled = permute(np.arange(turns), turns, of_turns).tolist()
            for step, turn in enumerate(shuffled, start=epoch * turns + 1):
                if step > taken:
                    read = partial(self._read, step)
                    yield rank_batch(step, order[turn * size :][:size], rank, world_size, read)

    def _read(self, step: int, numbers: Ints) -> tuple[list[Batch], Totals]:
        texts = [self._sample(step, number) for number in numbers.tolist()]
        counts = Totals(
            labels=sum(rows[0].label_count for rows in texts),
            tokens=sum(len(row.input_ids) for rows in texts for row in rows),
        )
        size = max(1, self.micro_batch_size // max(map(len, texts)))
        batches = [self._batch(texts[i : i + size]) for i in range(0, len(texts), size)]
        if self.sep_id is not None:
            counts["shared_tokens"] = sum(int((b["shared"] != IGNORED).sum()) for b in batches)
        return batches, counts

    def _sample(self, step: int, number: int) -> list[Row]:
        """Draw what a step reads of a text. No rank's share changes the draw."""
        rows = self.texts[number]
        if len(rows) == 1 and not self.dropped_share:
            return rows
        chance = np.random.default_rng(key(self.seed, "windows", step, number))
        read = min(math.ceil(_SHARE_OF_WINDOWS * len(rows)), _MOST_WINDOWS)
        return [self._thinned(rows[n], chance) for n in chance.permutation(len(rows))[:read]]

    def _thinned(self, row: Row, chance: np.random.Generator) -> Row:
        inner, segments = len(row.input_ids) - 2, row.token_type_ids
        dropped = 1 + chance.permutation(inner)[: int(self.dropped_share * inner)]
        return row._replace(
            input_ids=np.delete(row.input_ids, dropped),
            token_type_ids=None if segments is None else np.delete(segments, dropped),
        )

    def _batch(self, texts: list[list[Row]]) -> Batch:
        """Pad the rows. If texts have several, `owners` says whose each is."""
        batch = padded([row for rows in texts for row in rows], self.pad_id)
        if self.sep_id is not None:
            ids, real = batch["input_ids"].numpy(), batch["attention_mask"].numpy()
            sides = (
                (1 + (ids == self.sep_id).cumsum(axis=1).clip(max=1)) * real * (ids != self.sep_id)
            )
            sides[:, 0] = 0
            batch["shared"] = torch.from_numpy(
                shared_labels(ids, sides, np.arange(len(ids))[:, None])
            )
        if any(any(row.joined) for row, *_ in texts):
            width = batch["input_ids"].shape[1]
            batch["words"] = torch.from_numpy(np.stack([_words(row, width) for row, *_ in texts]))
        if len(batch["labels"]) > len(texts):
            counts = torch.tensor(list(map(len, texts)))
            batch["labels"] = batch["labels"][counts.cumsum(0) - counts]
            batch["owners"] = torch.repeat_interleave(counts)
        return batch


def _words(row: Row, width: int) -> Ints:
    """Return for each position that of its word's first token."""
    own = np.arange(width)
    own[np.compress(row.joined, row.scored_positions)] = 0
    return np.maximum.accumulate(own)
