"""Corpus statistics: the documents' lengths, and how many of them are duplicates."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from pretrain.cache.entries import cached
from pretrain.corpus.documents import DocumentList
from pretrain.corpus.duplicates import distinct_count
from pretrain.files import read_json, write_json
from pretrain.seeding import Keys

_SIEVE = (1 << 22) - 1


class CorpusStatistics:
    def __init__(self, documents: DocumentList, cache_key: object, source: str) -> None:
        self._documents, self._source = documents, source
        self._folder = cached("statistics", cache_key, self._compute, source)
        facts = read_json(self._folder / "facts.json")
        self.documents: int = facts["documents"]
        self.duplicates: int = facts["duplicates"]  # not counting the first of each
        self.lengths: list[int] = facts["lengths"]  # the least, median, 95th percentile and most

    def shared_with(self, other: Self) -> int:
        """Count the documents here that the other list has too."""

        def shared(own: Keys) -> int:
            sieve, found = np.zeros(_SIEVE + 1, bool), np.zeros(len(own), bool)
            sieve[own & _SIEVE] = True
            for theirs in other._hashes():
                found |= np.isin(own, theirs[sieve[theirs.view(np.int64) & _SIEVE]])
            return int(found.sum())

        def build(folder: Path) -> None:
            write_json(folder / "count.json", sum(map(shared, self._hashes())))

        folder = cached("overlaps", [self._folder.name, other._folder.name], build, other._source)
        return int(read_json(folder / "count.json"))

    def _hashes(self, lengths: Counter[int] | None = None) -> Iterator[Keys]:
        """Yield the documents' hashes in blocks, and count their lengths on the way."""
        for block in self._documents.blocks():
            starts, stops = self._documents.spans(*block, load=True)
            if lengths is not None:
                found = np.unique((stops - starts)[stops > starts], return_counts=True)
                lengths.update(dict(zip(*(each.tolist() for each in found), strict=True)))
            yield self._documents.hashes(*block)[stops > starts]

    def _compute(self, folder: Path) -> None:
        lengths = Counter[int]()
        distinct = distinct_count(self._hashes(lengths), folder)
        sizes, counts = np.array(sorted(lengths.items())).T
        ranks = np.round(np.array([0, 0.5, 0.95, 1]) * (lengths.total() - 1))
        facts = {
            "documents": lengths.total(),
            "duplicates": lengths.total() - distinct,
            "lengths": sizes[np.cumsum(counts).searchsorted(ranks, side="right")].tolist(),
        }
        write_json(folder / "facts.json", facts)
