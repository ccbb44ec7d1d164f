"""Running a model on rows of any length: batching by length, windows over long texts, pooling."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from pretrain.arrays import IGNORED, Batch, Span

T = TypeVar("T")


class Row(NamedTuple):
    input_ids: NDArray[np.int32]
    token_type_ids: NDArray[np.int32] | None = None
    labels: NDArray[Any] | None = None  # one for the row, or one for each position
    scored_positions: Sequence[int] = (0,)  # where the example's own labels are predicted, in order
    label_count: int = 1  # what the loss is averaged over
    was_cut: bool = False
    continues: bool = False  # whether it is a later window of the text in the row before
    joined: Sequence[bool] = ()  # for each scored position, if it is averaged with the one before


def compact(ids: Sequence[int]) -> NDArray[np.int32]:
    return np.array(ids, dtype=np.int32)


def padded(rows: Sequence[Row], pad_id: int) -> Batch:
    def stacked(arrays: Iterable[Any], padding: int) -> torch.Tensor:
        block = pad_sequence(list(map(torch.from_numpy, arrays)), True, padding)
        return block.float() if block.is_floating_point() else block.long()

    batch = {
        "input_ids": stacked((row.input_ids for row in rows), pad_id),
        "attention_mask": stacked((np.ones_like(row.input_ids) for row in rows), 0),
    }
    if rows[0].token_type_ids is not None:
        batch["token_type_ids"] = stacked((row.token_type_ids for row in rows), 0)
    if rows[0].labels is not None:
        batch["labels"] = stacked((row.labels for row in rows), IGNORED)
    return batch


class Batching(NamedTuple):
    """The limits of a batch of rows of like length."""

    most_rows: float = math.inf
    most_positions: float = math.inf  # with the padding; a single row may have more
    # The shortest row's length, as a share of the longest's. It is 1 for a model that sees padding.
    shortest_share: float = 0.0

    def groups(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Yield each batch's row numbers.

        The longest come first, so a lack of memory shows at once.
        """
        group: list[int] = []
        for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
            longest = lengths[group[0]] if group else 0
            is_full = (
                len(group) >= self.most_rows or (len(group) + 1) * longest > self.most_positions
            )
            if is_full or lengths[number] < self.shortest_share * longest:
                yield group
                group = []
            group.append(number)
        if group:
            yield group

    def batches(
        self, rows: Sequence[Row], pad_id: int, device: torch.device
    ) -> Iterator[tuple[list[int], Batch]]:
        """Yield each padded batch on the device, with the numbers of its rows."""
        for numbers in self.groups([len(row.input_ids) for row in rows]):
            batch = padded([rows[number] for number in numbers], pad_id)
            yield numbers, {name: each.to(device) for name, each in batch.items()}

    def at_scored_positions(
        self,
        rows: Sequence[Row],
        pad_id: int,
        device: torch.device,
        predict: Callable[[Batch], Iterable[Sequence[T]]],
    ) -> list[list[T]]:
        """Return each row's predictions. `predict` gives one for every position of a batch."""
        found: list[list[T]] = [[] for _ in rows]
        for numbers, batch in self.batches(rows, pad_id, device):
            for number, own in zip(numbers, predict(batch), strict=True):
                found[number] = [own[position] for position in rows[number].scored_positions]
        return found


class Window(NamedTuple):
    text: int  # the number of the text that it is a part of
    row: Row
    characters: list[Span]  # of each of the row's scored positions


def windows(
    tokenizer: Any, texts: list[str], length: int, margin: int, **options: Any
) -> list[Window]:
    """Divide texts into overlapping rows, in which each token is scored exactly once.

    A scored token has at least `margin` tokens of context on either side, if its text has them.
    """
    margin = min(margin, length // 8)
    encoded = tokenizer(
        texts,
        truncation=True,
        max_length=length,
        stride=2 * margin,
        return_overflowing_tokens=True,
        **options,
    )
    owners, found = [-1, *encoded["overflow_to_sample_mapping"], -1], []
    for number, encoding in enumerate(encoded.encodings):
        before, owner, after = owners[number : number + 3]
        own = [place for place, part in enumerate(encoding.sequence_ids) if part is not None]
        first = margin if before == owner else 0
        scored = own[first : len(own) - (margin if after == owner else 0)]
        row, offsets = Row(compact(encoding.ids), scored_positions=scored), encoding.offsets
        found.append(Window(owner, row, [offsets[place] for place in scored]))
    return found


def mean_state(states: NDArray[Any], row: Row) -> NDArray[Any]:
    """Pool a padded row's hidden states into one: [1, width]."""
    pooled: NDArray[Any] = states[: len(row.input_ids)].mean(axis=0, keepdims=True)
    return pooled


def by_text(rows: Sequence[Row]) -> list[list[Row]]:
    """Group the rows that are windows of one text."""
    groups: list[list[Row]] = []
    for row in rows:
        if row.continues:
            groups[-1].append(row)
        else:
            groups.append([row])
    return groups


def mean_over_windows(rows: Sequence[Row], vectors: Iterable[Iterable[Any]]) -> NDArray[Any]:
    """Stack the vectors of the rows' scored positions, and average those of one text or word."""
    stacked = np.array([vector for own in vectors for vector in own], dtype=np.float32)
    joined = (row.joined or [row.continues] * len(row.scored_positions) for row in rows)
    starts = np.flatnonzero([not each for own in joined for each in own])
    counts = np.diff(starts, append=len(stacked)).astype(np.float32)
    means: NDArray[Any] = np.add.reduceat(stacked, starts) / counts[:, None]
    return means
