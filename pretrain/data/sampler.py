"""Which row comes where in a run, and in which of its epochs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pretrain.arrays import Ints, offsets, places
from pretrain.seeding import derive, key, permute

ROUND = 10_000  # rows, of which each source has exactly its share


def shuffled_rows(numbers: Ints, count: int, order_key: int) -> tuple[Ints, Ints]:
    """Return the epoch and the row at each place in a run. Every epoch is a new shuffle."""
    epochs, turns = np.divmod(numbers, count)
    return epochs, permute(turns, count, derive(order_key, epochs))


@dataclass(frozen=True)
class Mixture:
    """Sources that lie one after another in the rows, each going through epochs of its own."""

    sizes: Ints  # in rows
    weights: list[float]

    @cached_property
    def quotas(self) -> Ints:
        bounds = np.round(np.cumsum([0, *self.weights]) / sum(self.weights) * ROUND)
        return np.array(np.diff(bounds), dtype=np.int64)

    @cached_property
    def _round(self) -> tuple[Ints, Ints]:
        """The source of each turn in a round, and the turns that this source has had before."""
        owners, earlier = np.repeat(np.arange(len(self.quotas)), self.quotas), places(self.quotas)
        evenly = np.argsort((earlier + 0.5) / self.quotas[owners], kind="stable")
        return owners[evenly], earlier[evenly]

    def rows(self, numbers: Ints, seed: int) -> tuple[Ints, Ints]:
        rounds, turns = np.divmod(numbers, ROUND)
        sources, earlier = (array[turns] for array in self._round)
        counted = rounds * self.quotas[sources] + earlier
        epochs, rows = np.empty_like(numbers), np.empty_like(numbers)
        for source in np.unique(sources).tolist():
            own, size = sources == source, int(self.sizes[source])
            epochs[own], rows[own] = shuffled_rows(counted[own], size, key(seed, "order", source))
        return epochs, rows + offsets(self.sizes)[sources]
