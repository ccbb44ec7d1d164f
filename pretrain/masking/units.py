"""The units that a strategy selects, and the lengths of spans of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pretrain.arrays import Flags, Ints, ranges, runs
from pretrain.masking.documents import INSIDE, Documents
from pretrain.masking.strategy import Strategy
from pretrain.seeding import Keys, uniform

# (document length, longest span) under the short-text rules: up to 3 units, and up to 6.
SHORT_TEXT_RULES = ((3, 1), (6, 2))


@dataclass(frozen=True)
class Units:
    sequence: Documents  # with one item for each unit
    starts: Ints  # [units]: where its tokens begin
    sizes: Ints  # [units]: in tokens
    lengths: Ints  # [documents]: in tokens

    @classmethod
    def of(cls, documents: Documents, strategy: Strategy) -> Self:
        if not strategy.unit_kinds:
            count = len(documents.tokens)
            return cls(documents, np.arange(count), np.ones(count, np.int64), documents.lengths)
        starts, sizes = runs(documents.unit_starts(strategy.unit_kinds))
        if not strategy.plain_words:
            tags = np.bitwise_or.reduce([documents.tags[kind] for kind in strategy.unit_kinds[1:]])
            found = np.bitwise_or.reduceat(tags, starts) & INSIDE != 0
            starts, sizes = starts[found], sizes[found]
        owners, count = documents.owners[starts], len(documents.lengths)
        return cls(
            Documents(starts, np.bincount(owners, minlength=count), documents.keys),
            starts,
            sizes,
            np.bincount(owners, sizes, minlength=count).astype(np.int64),
        )

    def tokens_of(self, chosen: Flags, documents: Documents) -> Flags:
        if self.sequence is documents:
            return chosen
        targets = np.zeros(len(documents.tokens), dtype=bool)
        targets[ranges(self.starts[chosen], self.sizes[chosen])] = True
        return targets


def draw_spans(keys: Keys, document_lengths: Ints, strategy: Strategy) -> Ints:
    """Draw the length, in units, of the span that would open at each key."""
    thresholds = np.cumsum(strategy.span_odds)[:-1]
    spans: Ints = 1 + np.searchsorted(thresholds, uniform(keys, "span length"), side="right")
    if strategy.short_text_rules:
        for length, longest in SHORT_TEXT_RULES:
            spans[(document_lengths <= length) & (spans > longest)] = longest
    return spans
