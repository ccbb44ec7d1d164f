"""Corpus statistics: the documents' lengths, and which of them are duplicates."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Self

import numpy as np

from pretrain.arrays import Span
from pretrain.corpus.cache import cached
from pretrain.corpus.tokens import Tokens
from pretrain.files import read_json, write_json
from pretrain.seeding import Keys


class CorpusStatistics:
    """Computing them needs about 40 bytes for each document."""

    def __init__(self, tokens: Tokens, part: object, spans: Callable[[], Iterable[Span]]) -> None:
        self._folder = cached(
            "statistics", [tokens.key, part], lambda folder: _compute(folder, tokens, spans())
        )
        facts = read_json(self._folder / "facts.json")
        self.documents: int = facts["documents"]
        self.duplicates: int = facts["duplicates"]  # not counting the first of each
        self.lengths: list[int] = facts["lengths"]  # the least, median, 95th percentile and most

    @cached_property
    def hashes(self) -> Keys:
        hashes: Keys = np.load(self._folder / "hashes.npy", mmap_mode="r")
        return hashes

    def shared_with(self, other: Self) -> int:
        """How many of these documents the other has too."""

        def build(folder: Path) -> None:
            write_json(folder / "count.json", int(np.isin(self.hashes, other.hashes).sum()))

        folder = cached("overlaps", [self._folder.name, other._folder.name], build)
        return int(read_json(folder / "count.json"))


def _compute(folder: Path, tokens: Tokens, spans: Iterable[Span]) -> None:
    found = np.fromiter(
        (
            (
                int.from_bytes(blake2b(tokens.ids.read(start, stop).data, digest_size=8).digest()),
                stop - start,
            )
            for start, stop in spans
        ),
        [("hash", np.uint64), ("length", np.int64)],
    )
    np.save(folder / "hashes.npy", found["hash"])
    facts = {
        "documents": len(found),
        "duplicates": int((np.diff(np.sort(found["hash"])) == 0).sum()),
        "lengths": np.percentile(found["length"], [0, 50, 95, 100], method="nearest").tolist(),
    }
    write_json(folder / "facts.json", facts)


class Distinct(Tokens):
    """The same text, with only the first of each set of equal documents."""

    selection = "distinct"

    def __init__(self, whole: Tokens) -> None:
        def build(folder: Path) -> None:
            hashes = CorpusStatistics(whole, whole.selection, whole.documents).hashes
            kept, counts = np.sort(np.unique(hashes, return_index=True)[1]), whole.counts.copy()
            for index in np.delete(np.arange(len(hashes)), kept):
                np.subtract.at(counts, whole.ids.read(*whole.document(int(index))), 1)
            np.save(folder / "kept.npy", kept)
            np.save(folder / "counts.npy", counts)

        vars(self).update(vars(whole))
        folder = cached("distinct", whole.key, build)
        self._kept = np.load(folder / "kept.npy", mmap_mode="r")
        self.counts, self.document_count = np.load(folder / "counts.npy"), len(self._kept)
        self.removed = whole.document_count - self.document_count

    def document(self, index: int) -> Span:
        return super().document(int(self._kept[index]))

    def documents(self) -> Iterator[Span]:
        return map(self.document, range(self.document_count))
