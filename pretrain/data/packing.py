"""Packing documents into full rows. One that meets the end of a row continues in the next."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from pretrain.arrays import Ints, Span, places
from pretrain.corpus.cache import cached
from pretrain.corpus.splits import Split
from pretrain.corpus.tables import Column, write_table
from pretrain.data.rows import STRUCTURE_TOKENS, Examples
from pretrain.masking.documents import Documents
from pretrain.seeding import Keys, derive

_ROWS_PER_WRITE = 10_000


def pack(documents: Iterable[Span], row_length: int) -> Iterator[list[Span]]:
    """The pieces of each row. One is padded, by 2 at most, only when no token would fit."""
    row: list[Span] = []
    free = row_length
    for start, stop in documents:
        while start < stop:
            taken = min(stop - start, free - STRUCTURE_TOKENS)
            row.append((start, start + taken))
            start += taken
            free -= taken + STRUCTURE_TOKENS
            if free <= STRUCTURE_TOKENS:
                yield row
                row, free = [], row_length
    if row:
        yield row


class PackedRows:
    """An index of rows into the token cache. Any row is read without reading another."""

    def __init__(self, split: Split) -> None:
        folder = cached(
            "rows",
            [split.tokens.key, split.part, split.row_length],
            lambda folder: _write_index(folder, pack(split.spans(), split.row_length)),
        )
        self.row_length, self._ids = split.row_length, split.tokens.ids
        self._first_pieces = Column(folder / "rows.arrow", "first_piece")
        self._starts = Column(folder / "pieces.arrow", "start")
        self._stops = Column(folder / "pieces.arrow", "stop")

    def __len__(self) -> int:
        return len(self._first_pieces) - 1

    def first_token(self, row: int) -> int:
        return self._starts[self._first_pieces[row]]

    def read(
        self, rows: Ints, row_keys: Keys, layers: Mapping[str, Column] | None = None
    ) -> Examples:
        pieces = []
        for row in rows.tolist():
            first, last = self._first_pieces.read(row, row + 2).tolist()
            starts, stops = self._starts.read(first, last), self._stops.read(first, last)
            pieces.append(list(zip(starts.tolist(), stops.tolist(), strict=True)))
        return examples_of(pieces, row_keys, self._ids, layers)


def examples_of(
    rows: list[list[Span]], row_keys: Keys, ids: Column, layers: Mapping[str, Column] | None
) -> Examples:
    spans = [span for row in rows for span in row]
    counts = np.fromiter(map(len, rows), np.int64)
    documents = Documents(
        tokens=np.concatenate([ids.read(*span) for span in spans], dtype=np.int64),
        lengths=np.array([stop - start for start, stop in spans], dtype=np.int64),
        keys=derive(np.repeat(row_keys, counts), places(counts)),
        tags={
            kind: np.concatenate([tags.read(*span) for span in spans])
            for kind, tags in (layers or {}).items()
        },
    )
    return Examples(documents, counts, row_keys)


def _write_index(folder: Path, rows: Iterator[list[Span]]) -> None:
    with (
        write_table(folder / "rows.arrow", first_piece="int64") as index,
        write_table(folder / "pieces.arrow", start="int64", stop="int64") as pieces,
    ):
        index.append(first_piece=[0])
        while batch := list(islice(rows, _ROWS_PER_WRITE)):
            index.append(first_piece=pieces.length + np.cumsum([len(row) for row in batch]))
            starts, stops = np.array([span for row in batch for span in row]).T
            pieces.append(start=starts, stop=stops)
