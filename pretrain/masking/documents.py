"""What the masker works on: the content of several documents, end to end in flat arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pretrain.seeding import Keys, derive

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def places(lengths: Ints) -> Ints:
    """Count from 0 within each of the runs whose lengths are given: [2, 3] gives 0 1 0 1 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


@dataclass(frozen=True)
class Documents:
    """There are no structure tokens here, so no strategy can touch one."""

    tokens: Ints  # [tokens]
    lengths: Ints  # [documents]
    keys: Keys  # [documents]; a document's mask depends on its key and content alone

    @cached_property
    def owners(self) -> Ints:
        """The document that each token belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def positions(self) -> Ints:
        """Each token's place in its document."""
        return places(self.lengths)

    @cached_property
    def token_keys(self) -> Keys:
        return derive(self.keys[self.owners], self.positions)
