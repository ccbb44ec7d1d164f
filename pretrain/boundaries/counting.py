"""Counting words and word n-grams, by their hashes, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pretrain.arrays import Flags, Ints, runs
from pretrain.masking.documents import INSIDE, JOINED, OPENING, Tags
from pretrain.masking.replacements import NONE, Words, look_up
from pretrain.seeding import Keys, derive

MOST_COUNTERS = 2_000_000


@dataclass(frozen=True)
class TokenBlock:
    """Part of a text, as tokens with their word tags."""

    ids: Ints
    tags: Tags

    @cached_property
    def words(self) -> Words:
        opens = self.tags & JOINED == 0
        opens[:1] = True
        return Words(self.ids, runs(opens)[1])

    @cached_property
    def is_word(self) -> Flags:
        """Which words are neither punctuation nor unknown."""
        is_word: Flags = np.bitwise_or.reduceat(self.tags, self.words.starts) & INSIDE != 0
        return is_word

    @cached_property
    def follows(self) -> Flags:
        """Which words have the one before them as a neighbour."""
        follows: Flags = self.tags[self.words.starts] & OPENING == 0
        follows[:1] = False
        return follows

    def ngrams(self, length: int) -> tuple[Ints, Keys]:
        """Return the first word and the hash of each n-gram within one chunk and clause."""
        starts = np.flatnonzero(self.is_word)
        continues = np.append(self.is_word & self.follows, False)
        for step in range(1, length):
            starts = starts[continues[starts + step]]
        return starts, ngram_hashes(self.words.hashes[starts + step] for step in range(length))


# Goes through a whole text each time that it is called.
Reader = Callable[[], Iterator[TokenBlock]]


class Counts(NamedTuple):
    hashes: Keys  # sorted
    counts: Ints

    def of(self, hashes: Keys) -> Ints:
        return np.append(self.counts, 0)[look_up(self.hashes, hashes)]


def ngram_hashes(words: Iterable[Keys]) -> Keys:
    """Hash n-grams, given the hashes of all first words, then of all second words, and so on."""
    hashes, *rest = words
    for word in rest:
        hashes = derive(derive(hashes, 0), word)
    return hashes


def add_counts(hashes: Keys, counts: Ints, batch: Keys) -> None:
    new, added = np.unique(batch, return_counts=True)
    found = look_up(hashes, new)
    counts[found[found != NONE]] += added[found != NONE]


def count_frequent(
    read: Callable[[], Iterable[Keys]], at_least: int, counters: int = MOST_COUNTERS
) -> Counts:
    """Count exactly, with at most `counters` counts in memory (Misra and Gries).

    Whatever makes up more than 1/counters of the stream is found for certain.
    """
    hashes, counts = np.zeros(0, np.uint64), np.zeros(0, np.int64)
    exact = True
    for batch in read():
        new, added = np.unique(batch, return_counts=True)
        found = look_up(hashes, new)
        counts[found[found != NONE]] += added[found != NONE]
        new, added = new[found == NONE], added[found == NONE]
        where = np.searchsorted(hashes, new)
        hashes, counts = np.insert(hashes, where, new), np.insert(counts, where, added)
        if len(hashes) > counters:
            counts -= np.partition(counts, -counters - 1)[-counters - 1]
            hashes, counts, exact = hashes[counts > 0], counts[counts > 0], False
    if not exact:
        counts[:] = 0
        for batch in read():
            add_counts(hashes, counts, batch)
    return Counts(hashes[counts >= at_least], counts[counts >= at_least])
