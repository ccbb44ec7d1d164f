"""Columns of numbers on disk, as `datasets` Arrow files that are appended to and memory-mapped."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, Value
from datasets.arrow_writer import ArrowWriter
from numpy.typing import ArrayLike, NDArray

_BATCH_LENGTH = 1 << 20


class TableWriter:
    """Gathers appended values into large record batches, so that a table opens quickly."""

    def __init__(self, writer: ArrowWriter, types: dict[str, str]) -> None:
        self._writer = writer
        self._types = types
        self._pending: list[dict[str, NDArray[Any]]] = []
        self._written = 0
        self.length = 0

    def append(self, **columns: ArrayLike) -> None:
        arrays = {name: np.asarray(columns[name], dtype) for name, dtype in self._types.items()}
        self._pending.append(arrays)
        self.length += len(next(iter(arrays.values())))
        if self.length - self._written >= _BATCH_LENGTH:
            self.flush()

    def flush(self) -> None:
        if self.length > self._written:
            columns = {
                name: np.concatenate([part[name] for part in self._pending]) for name in self._types
            }
            self._writer.write_table(pa.table(columns), self.length - self._written)
        self._pending, self._written = [], self.length


@contextmanager
def write_table(path: Path, **types: str) -> Iterator[TableWriter]:
    features = Features({name: Value(dtype) for name, dtype in types.items()})
    with pa.OSFile(str(path), "wb") as stream:
        arrow = ArrowWriter(features=features, stream=stream)
        writer = TableWriter(arrow, types)
        yield writer
        writer.flush()
        arrow.finalize(close_stream=False)


def join_tables(path: Path, folders: Iterable[Path], name: str, dtype: str) -> None:
    """The tables of this one's file name in the folders, each of one column."""
    with write_table(path, **{name: dtype}) as table:
        for folder in folders:
            with pa.OSFile(str(folder / path.name)) as file:
                for batch in pa.ipc.open_stream(file):
                    table.append(**{name: batch.column(name).to_numpy()})


class Column:
    """One column of a table. Reading a slice touches only that slice's pages."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        chunks = Dataset.from_file(str(path)).data.column(name).chunks
        self.batches: list[NDArray[Any]] = [chunk.to_numpy() for chunk in chunks]
        self._starts = [0, *accumulate(len(batch) for batch in self.batches)]

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        # A loader worker maps the file again instead of receiving a copy of it.
        return Column, (self._path, self._name)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> int:
        return int(self.read(index, index + 1)[0])

    def read(self, start: int, stop: int) -> NDArray[Any]:
        index = bisect_right(self._starts, start) - 1
        offset, end = self._starts[index], self._starts[index + 1]
        head = self.batches[index][start - offset : stop - offset]
        if stop <= end:
            return head
        last = bisect_right(self._starts, stop - 1) - 1
        tail = self.batches[last][: stop - self._starts[last]]
        return np.concatenate([head, *self.batches[index + 1 : last], tail])
