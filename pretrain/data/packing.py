"""Packing documents into full rows. One that meets the end of a row continues in the next.

Think of all rows' room for tokens as one line, with `room` places for each row. A document takes a
place for each token, and then a gap for its [SEP] and the next [CLS], which a row's end cuts short.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pretrain.arrays import Ints, Span, places
from pretrain.cache.entries import cached
from pretrain.cache.tables import Column, write_table
from pretrain.corpus.splits import Split
from pretrain.data.rows import STRUCTURE_TOKENS, Examples
from pretrain.masking.documents import Documents
from pretrain.seeding import Keys, derive

_STRIDE = 16  # the index has the place of every so many documents


class PackedRows:
    """An index of rows into the token cache. Any row is read without reading another."""

    def __init__(self, split: Split) -> None:
        self.row_length, self._ids = split.row_length, split.tokens.ids
        self._documents, self._room = split.documents, split.row_length - STRUCTURE_TOKENS
        # By the place in its row at which a document ends. So a row is padded by 2 at most.
        self._gaps = [min(STRUCTURE_TOKENS, -end % self._room) for end in range(self._room)]
        cache_key = [split.tokens.key, split.part, split.row_length]
        folder = cached("rows", cache_key, self._write_index, split.tokens.text.location)
        self._places = Column.of(folder, "places")

    def __len__(self) -> int:
        return -(-self._places[len(self._places) - 1] // self._room)

    def first_token(self, row: int) -> int:
        return self.pieces(np.array([row]))[0][0][0]

    def read(
        self, rows: Ints, row_keys: Keys, unit_tags: Mapping[str, Column] | None = None
    ) -> Examples:
        distinct, order = np.unique(rows, return_inverse=True)  # a small text's rows repeat
        pieces = self.pieces(distinct)
        return examples_of([pieces[n] for n in order.tolist()], row_keys, self._ids, unit_tags)

    def pieces(self, rows: Ints) -> list[list[Span]]:
        index, room, gaps, found = self._places.mapped(), self._room, self._gaps, []
        lows = rows.astype(np.int64) * room
        firsts, ends = index.searchsorted(lows, "right") - 1, index.searchsorted(lows + room)
        for low, first, end, place in np.stack([lows, firsts, ends, index[firsts]], 1).tolist():
            starts, stops = self._documents.spans(first * _STRIDE, end * _STRIDE)
            row, high = [], low + room
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
                if place >= high:
                    break
                if stop > start:
                    shift, place = start - place, place + stop - start
                    if place > low:
                        row.append((max(start, low + shift), min(stop, high + shift)))
                    place += gaps[place % room]
            found.append(row)
        return found

    def _write_index(self, folder: Path) -> None:
        """Write the index. This loop must see every document in turn, so it is kept bare."""
        place, room, gaps = 0, self._room, self._gaps
        with write_table(folder, places="int64") as index:
            for block in self._documents.blocks():
                starts, stops = self._documents.spans(*block, load=True)
                lengths, found = np.pad(stops - starts, (0, -len(starts) % _STRIDE)), []
                for stride in lengths.reshape(-1, _STRIDE).tolist():
                    found.append(place)
                    for length in stride:
                        if length:
                            place += length
                            place += gaps[place % room]
                index.append(places=found)
            index.append(places=[place])


def examples_of(
    rows: list[list[Span]], row_keys: Keys, ids: Column, unit_tags: Mapping[str, Column] | None
) -> Examples:
    spans = [span for row in rows for span in row]
    counts = np.fromiter(map(len, rows), np.int64)
    documents = Documents(
        tokens=np.concatenate([ids.read(*span) for span in spans], dtype=np.int64),
        lengths=np.array([stop - start for start, stop in spans], dtype=np.int64),
        keys=derive(np.repeat(row_keys, counts), places(counts)),
        tags={
            kind: np.concatenate([tags.read(*span) for span in spans])
            for kind, tags in (unit_tags or {}).items()
        },
    )
    return Examples(documents, counts, row_keys)
