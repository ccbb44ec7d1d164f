"""Columns of numbers on disk: plain arrays that are appended to, and memory-mapped."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

_MOST_MAPPED = 16_384  # files; Linux allows a process 65,530 mappings


class TableWriter:
    def __init__(self, files: dict[str, tuple[BinaryIO, str]]) -> None:
        self._files, self.length = files, 0

    def append(self, **columns: ArrayLike) -> None:
        for name, (file, dtype) in self._files.items():
            file.write((values := np.ascontiguousarray(columns[name], dtype)).data)
        self.length += len(values)


@contextmanager
def write_table(folder: Path, **types: str) -> Iterator[TableWriter]:
    """Open a table for appending. Each column is a file named `NAME.TYPE`."""
    with ExitStack() as files:
        yield TableWriter(
            {
                name: (files.enter_context((folder / f"{name}.{dtype}").open("wb")), dtype)
                for name, dtype in types.items()
            }
        )


@dataclass(frozen=True)
class Column:
    """The columns of this name in several folders, end to end. Each is opened when it is read."""

    folders: Sequence[Path]
    name: str
    dtype: str
    starts: Sequence[int]  # of each folder's values, and then the end
    shifts: Sequence[int] = ()  # added to each folder's values

    @classmethod
    def of(cls, folders: Path | Sequence[Path], name: str, dtype: str = "int64") -> Self:
        folders = [folders] if isinstance(folders, Path) else folders
        sizes = [(folder / f"{name}.{dtype}").stat().st_size for folder in folders]
        return cls(
            folders, name, dtype, (np.cumsum([0, *sizes]) // np.dtype(dtype).itemsize).tolist()
        )

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, index: int) -> int:
        return int(self.read(index, index + 1)[0])

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Read a slice through the memory map, which touches only the slice's pages."""
        part = bisect_right(self.starts, start) - 1
        if start < stop <= self.starts[-1] and stop <= self.starts[part + 1]:  # as most are
            values = self.mapped(part)[start - self.starts[part] : stop - self.starts[part]]
            return values + self.shifts[part] if self.shifts else values
        return self._joined(
            (part, self.mapped(part)[first:end]) for part, first, end in self._parts(start, stop)
        )

    def load(self, start: int, stop: int) -> NDArray[Any]:
        """Read a slice without the map, whose pages would count as memory in a long pass."""
        size = np.dtype(self.dtype).itemsize
        return self._joined(
            (part, np.fromfile(self._path(part), self.dtype, end - first, offset=first * size))
            for part, first, end in self._parts(start, stop)
        )

    def mapped(self, part: int = 0) -> NDArray[Any]:
        return _mapped(self.folders[part], self.name, self.dtype)

    def _path(self, part: int) -> Path:
        return self.folders[part] / f"{self.name}.{self.dtype}"

    def _parts(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        stop = min(stop, self.starts[-1])
        while start < stop:
            part = bisect_right(self.starts, start) - 1
            offset, end = self.starts[part], min(stop, self.starts[part + 1])
            yield part, start - offset, end - offset
            start = end

    def _joined(self, read: Iterable[tuple[int, NDArray[Any]]]) -> NDArray[Any]:
        found = [values + self.shifts[part] if self.shifts else values for part, values in read]
        return found[0] if len(found) == 1 else np.concatenate([np.zeros(0, self.dtype), *found])


@lru_cache(_MOST_MAPPED)
def _mapped(folder: Path, name: str, dtype: str) -> NDArray[Any]:
    """Map a column with Arrow, since NumPy's mapping would keep a file descriptor."""
    with pa.memory_map(str(folder / f"{name}.{dtype}")) as file:
        return np.frombuffer(file.read_buffer(), dtype)


forget_mappings = _mapped.cache_clear
