"""Finding equal documents by their hashes, in bounded memory: what does not fit goes to disk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretrain.arrays import Ints
from pretrain.cache.entries import cached
from pretrain.cache.tables import Column, write_table
from pretrain.corpus import documents
from pretrain.corpus.documents import DocumentList
from pretrain.corpus.tokens import Tokens
from pretrain.seeding import Keys

_BITS = 6  # of a hash, which choose its file in one round
_Table = NDArray[np.uint64]  # [documents, columns], with their hashes first


def distinct_count(blocks: Iterable[Keys], scratch: Path) -> int:
    tables = (drop_repeated_hashes(np.sort(hashes)[:, None]) for hashes in blocks)
    return sum(
        len(drop_repeated_hashes(np.sort(each, axis=0))) for each in _by_hash(tables, scratch)
    )


def drop_repeated_hashes(table: _Table) -> _Table:
    """Keep each hash's first row. The table must be sorted."""
    firsts: _Table = table[np.append(True, table[1:, 0] != table[:-1, 0])[: len(table)]]
    return firsts


def _sorted(table: _Table) -> _Table:
    return table[np.argsort(table[:, 0], kind="stable")]


def _by_hash(tables: Iterator[_Table], scratch: Path, used: int = 0) -> Iterator[_Table]:
    """Deal sorted tables into ones that fit in memory. Equal hashes stay together, in order."""
    first, second = next(tables, None), next(tables, None)
    if first is None or second is None:
        yield from [] if first is None else [first]
        return
    with TemporaryDirectory(dir=scratch) as name:
        paths = [Path(name, str(digit)) for digit in range(1 << _BITS)]
        for table in chain([first, second], tables):
            digits = table[:, 0] << np.uint64(used) >> np.uint64(64 - _BITS)
            edges = digits.searchsorted(np.arange(len(paths) + 1, dtype=np.uint64))
            for path, (start, stop) in zip(paths, pairwise(edges), strict=True):
                with path.open("ab") as file:
                    file.write(table[start:stop].data)
        for path in paths:
            yield from _by_hash(_read(path, first.shape[1]), scratch, used + _BITS)


def _read(path: Path, columns: int) -> Iterator[_Table]:
    with path.open("rb") as file:
        while len(block := np.fromfile(file, np.uint64, 4 * documents.BLOCK * columns)):
            table = block.reshape(-1, columns)
            yield drop_repeated_hashes(_sorted(table) if columns > 1 else np.sort(table, axis=0))


@dataclass(frozen=True)
class _Kept(DocumentList):
    starts: Column
    stops: Column
    digests: Column

    def __len__(self) -> int:
        return len(self.starts)

    def spans(self, first: int, stop: int, load: bool = False) -> tuple[Ints, Ints]:
        read = Column.load if load else Column.read
        return read(self.starts, first, stop), read(self.stops, first, stop)

    def hashes(self, first: int, stop: int) -> Keys:
        return self.digests.load(first, stop)


class Distinct(Tokens):
    """The same text, with only the first of each set of equal documents."""

    selection = "distinct"

    def __init__(self, whole: Tokens) -> None:
        vars(self).update(vars(whole))
        folder = cached(
            "distinct", whole.key, lambda into: _write(into, whole), whole.text.location
        )
        columns = Column.of(folder, "starts"), Column.of(folder, "stops")
        self.documents = _Kept(*columns, Column.of(folder, "hashes", "uint64"))
        self.counts = np.load(folder / "counts.npy")
        self.removed = whole.document_count - self.document_count


def _write(folder: Path, whole: Tokens) -> None:
    listed, counts = whole.documents, whole.counts.copy()
    numbered = (
        drop_repeated_hashes(
            _sorted(np.stack([listed.hashes(*block), np.arange(*block, dtype=np.uint64)], 1))
        )
        for block in listed.blocks()
    )
    with (
        TemporaryDirectory(dir=folder) as scratch,
        write_table(folder, starts="int64", stops="int64", hashes="uint64") as table,
    ):
        is_first: Any = np.memmap(Path(scratch, "flags"), bool, "w+", shape=len(listed))
        for alike in _by_hash(numbered, Path(scratch)):
            is_first[drop_repeated_hashes(_sorted(alike))[:, 1]] = True
        for first, stop in listed.blocks():
            (starts, stops), kept = listed.spans(first, stop, load=True), is_first[first:stop]
            hashes = listed.hashes(first, stop)
            table.append(starts=starts[kept], stops=stops[kept], hashes=hashes[kept])
            for span in zip(starts[~kept].tolist(), stops[~kept].tolist(), strict=True):
                np.subtract.at(counts, whole.ids.load(*span), 1)
    np.save(folder / "counts.npy", counts)
