"""What can be shown in place of a target, besides the mask: random tokens, words and synonyms."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pretrain.arrays import Ints, offsets, places, ranges
from pretrain.seeding import Keys, derive, key

Draws = NDArray[np.float64]

NONE = -1
# So that a long line in a synonym file does not cost the square of its length.
MOST_SYNONYMS_FROM_A_GROUP = 32


def word_hashes(tokens: Ints, sizes: Ints) -> Keys:
    """Return one number for each word, given their tokens end to end."""
    pieces = derive(derive(key("word"), tokens), places(sizes))
    return np.add.reduceat(pieces, offsets(sizes))


def look_up(table: Keys, wanted: Keys) -> Ints:
    """Return where each hash is in the sorted table, or NONE."""
    if not len(table):
        return np.full(len(wanted), NONE)
    found = np.minimum(np.searchsorted(table, wanted), len(table) - 1)
    return np.where(table[found] == wanted, found, NONE)


@dataclass(frozen=True)
class Words:
    """A list of words, as token ids."""

    tokens: Ints
    sizes: Ints

    @classmethod
    def of(cls, words: Sequence[Sequence[int]]) -> Self:
        tokens = np.fromiter(chain.from_iterable(words), np.int64)
        return cls(tokens, np.fromiter(map(len, words), np.int64))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, words: Ints) -> Self:
        return type(self)(
            self.tokens[ranges(self.starts[words], self.sizes[words])], self.sizes[words]
        )

    @cached_property
    def starts(self) -> Ints:
        return offsets(self.sizes)

    @cached_property
    def hashes(self) -> Keys:
        return word_hashes(self.tokens, self.sizes)

    def find(self, hashes: Keys) -> Ints:
        """Return each word's place in the list, or NONE."""
        table, order = self._by_hash
        return order[look_up(table, hashes)]

    def draw(self, sizes: Ints, draws: Draws) -> Ints:
        """Draw uniformly among the words of each size, or give NONE."""
        table, order = self._by_size
        first, last = np.searchsorted(table, sizes), np.searchsorted(table, sizes, side="right")
        return order[np.where(first < last, first + (draws * (last - first)).astype(int), NONE)]

    @cached_property
    def _by_hash(self) -> tuple[Keys, Ints]:
        order = np.argsort(self.hashes, kind="stable")
        return self.hashes[order], np.append(order, NONE)

    @cached_property
    def _by_size(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.sizes, kind="stable")
        return self.sizes[order], np.append(order, NONE)


@dataclass(frozen=True)
class Thesaurus:
    """Each word's similar words. They have as many tokens, so that labels stay aligned."""

    words: Words
    counts: Ints  # [words]
    neighbours: Ints  # each word's, end to end

    @classmethod
    def from_groups(cls, groups: Iterable[Iterable[Sequence[int]]]) -> Self:
        numbers: dict[tuple[int, ...], int] = {}
        similar: dict[int, set[int]] = defaultdict(set)
        for group in groups:
            by_size = defaultdict(list)
            for word in dict.fromkeys(tuple(word) for word in group if len(word)):
                by_size[len(word)].append(word)
            for words in (words for words in by_size.values() if len(words) > 1):
                ring = [numbers.setdefault(word, len(numbers)) for word in words] * 2
                reach = min(len(words) - 1, MOST_SYNONYMS_FROM_A_GROUP)
                for place in range(len(words)):
                    similar[ring[place]].update(ring[place + 1 : place + 1 + reach])
        lists = Words.of([sorted(similar[number]) for number in range(len(numbers))])
        return cls(Words.of(list(numbers)), lists.sizes, lists.tokens)

    def draw(self, hashes: Keys, draws: Draws) -> Ints:
        """Draw uniformly among each word's neighbours, or give NONE."""
        chosen = self.words.find(hashes)
        known = np.flatnonzero(chosen != NONE)
        words, counts = chosen[known], self.counts[chosen[known]]
        picks = self._firsts[words] + (draws[known] * counts).astype(int)
        chosen[known] = NONE
        chosen[known[counts > 0]] = self.neighbours[picks[counts > 0]]
        return chosen

    @cached_property
    def _firsts(self) -> Ints:
        return offsets(self.counts)


@dataclass(frozen=True)
class Replacements:
    """A strategy uses only the parts that its corruption names."""

    token_counts: Ints | None = None  # by id
    words: Words | None = None
    thesaurus: Thesaurus | None = None
