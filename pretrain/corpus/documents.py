"""Lists of documents, as spans of a text's tokens, which are read a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from pretrain.arrays import Ints, Span
from pretrain.cache.tables import Column
from pretrain.seeding import Keys

BLOCK = 1 << 18  # documents


class DocumentList(ABC):
    """A document that has been held out whole stays in the list, with no tokens."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def spans(self, first: int, stop: int, load: bool = False) -> tuple[Ints, Ints]:
        """Return the documents' starts and stops. `load` is for a pass, as in `Column.load`."""

    @abstractmethod
    def hashes(self, first: int, stop: int) -> Keys: ...

    def blocks(self) -> Iterator[tuple[int, int]]:
        return ((first, min(first + BLOCK, len(self))) for first in range(0, len(self), BLOCK))

    def span(self, index: int) -> Span:
        starts, stops = self.spans(index, index + 1, load=True)
        return int(starts[0]), int(stops[0])

    def __iter__(self) -> Iterator[Span]:
        """Yield the span of each document that has tokens."""
        for block in self.blocks():
            starts, stops = self.spans(*block, load=True)
            yield from zip(
                *(each[stops > starts].tolist() for each in (starts, stops)), strict=True
            )


@dataclass(frozen=True)
class AllDocuments(DocumentList):
    stops: Column
    digests: Column

    def __len__(self) -> int:
        return len(self.stops)

    def spans(self, first: int, stop: int, load: bool = False) -> tuple[Ints, Ints]:
        read = self.stops.load if load else self.stops.read
        edges = read(first - 1, stop) if first else np.append(0, read(0, stop))
        return edges[:-1], edges[1:]

    def hashes(self, first: int, stop: int) -> Keys:
        return self.digests.load(first, stop)


@dataclass(frozen=True)
class Listed(DocumentList):
    """A few, in memory."""

    starts: Ints
    stops: Ints
    hash_of: Callable[[int, int], int]

    def __len__(self) -> int:
        return len(self.starts)

    def spans(self, first: int, stop: int, load: bool = False) -> tuple[Ints, Ints]:
        return self.starts[first:stop], self.stops[first:stop]

    def hashes(self, first: int, stop: int) -> Keys:
        spans = zip(*(each.tolist() for each in self.spans(first, stop)), strict=True)
        return np.array([self.hash_of(*span) for span in spans], np.uint64)


@dataclass(frozen=True)
class Shortened(DocumentList):
    """The documents of another list, of which a few end earlier."""

    whole: DocumentList
    indices: Ints  # sorted
    stops: Ints
    hash_of: Callable[[int, int], int]

    def __len__(self) -> int:
        return len(self.whole)

    def spans(self, first: int, stop: int, load: bool = False) -> tuple[Ints, Ints]:
        starts, stops = self.whole.spans(first, stop, load)
        low, high = self.indices.searchsorted((first, stop))
        if low < high:
            stops = stops.copy()
            stops[self.indices[low:high] - first] = self.stops[low:high]
        return starts, stops

    def hashes(self, first: int, stop: int) -> Keys:
        hashes = self.whole.hashes(first, stop)
        for index in self.indices[slice(*self.indices.searchsorted((first, stop)))].tolist():
            hashes[index - first] = self.hash_of(*self.span(index))
        return hashes


class DocumentHash:
    """The hash of a document's tokens. That of a pair is the same in either order."""

    def __init__(self) -> None:
        self._of_first, self._hashed = 0, blake2b(digest_size=8)

    def add(self, ids: memoryview) -> None:
        self._hashed.update(ids)

    def start_second_text(self) -> None:
        self._of_first, self._hashed = self.value, blake2b(digest_size=8)

    @property
    def value(self) -> int:
        return (self._of_first + int.from_bytes(self._hashed.digest(), "little")) % 2**64
