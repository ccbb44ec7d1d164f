"""Dividing documents into the units that a strategy selects."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pretrain.arrays import Ints, runs
from pretrain.masking.documents import INSIDE, Documents
from pretrain.masking.strategy import Strategy


@dataclass(frozen=True)
class Units:
    sequence: Documents  # with one item for each unit
    starts: Ints  # [units]: where its tokens begin
    sizes: Ints  # [units]: in tokens
    lengths: Ints  # [documents]: in tokens

    @classmethod
    def of(cls, documents: Documents, strategy: Strategy) -> Self:
        if not strategy.layers:
            count = len(documents.tokens)
            return cls(documents, np.arange(count), np.ones(count, np.int64), documents.lengths)
        starts, sizes = runs(documents.unit_starts(strategy.layers))
        if not strategy.plain_words:
            tags = np.bitwise_or.reduce([documents.tags[kind] for kind in strategy.layers[1:]])
            found = np.bitwise_or.reduceat(tags, starts) & INSIDE != 0
            starts, sizes = starts[found], sizes[found]
        owners, count = documents.owners[starts], len(documents.lengths)
        return cls(
            Documents(starts, np.bincount(owners, minlength=count), documents.keys),
            starts,
            sizes,
            np.bincount(owners, sizes, minlength=count).astype(np.int64),
        )
