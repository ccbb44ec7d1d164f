"""What the masker works on: the content of several documents, end to end in flat arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pretrain.arrays import Flags, Ints, places
from pretrain.seeding import Keys, derive

Tags = NDArray[np.uint8]

# A layer of tags marks one kind of unit (word, phrase, ...) with these bits for each token.
JOINED = 1  # it is in the same unit as the token before
INSIDE = 2  # it is in a unit of this kind; in the word layer, punctuation and [UNK] are not
OPENING = 4  # it is the first of a chunk, so nothing before it is its neighbour


@dataclass(frozen=True)
class Documents:
    """There are no structure tokens here, so no strategy can touch one."""

    tokens: Ints  # [tokens]
    lengths: Ints  # [documents]
    keys: Keys  # [documents]; a document's mask depends on its key and content alone
    tags: Mapping[str, Tags] = field(default_factory=dict)  # [tokens] for each layer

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
        return derive(np.repeat(self.keys, self.lengths), self.positions)

    def unit_starts(self, layers: tuple[str, ...]) -> Flags:
        """Units of different layers merge where they overlap, so that each stays whole."""
        starts = np.ones(len(self.tokens), dtype=bool)
        for layer in layers:
            starts &= self.tags[layer] & JOINED == 0
        # The end of a row can cut a unit, whose two parts are then units of their own.
        starts[self.positions == 0] = True
        return starts
