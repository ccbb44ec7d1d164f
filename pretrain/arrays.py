"""Array types, and helpers for runs of items that lie end to end in a flat array."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Batch = dict[str, "Tensor"]

Span = tuple[int, int]  # the start and the stop of a stretch of characters or tokens

IGNORED = -100


def offsets(lengths: Ints) -> Ints:
    """Return where each run begins, given their lengths: [2, 3] gives 0 2."""
    return np.cumsum(lengths) - lengths


def places(lengths: Ints) -> Ints:
    """Count from 0 within each of the runs whose lengths are given: [2, 3] gives 0 1 0 1 2."""
    return np.arange(lengths.sum()) - np.repeat(offsets(lengths), lengths)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the indices that runs cover: starts [5, 9] and lengths [2, 1] give 5 6 9."""
    return np.arange(lengths.sum()) + np.repeat(starts - offsets(lengths), lengths)


def runs(opens: Flags) -> tuple[Ints, Ints]:
    """Return the starts and lengths of the runs that begin at each flag and reach to the next."""
    starts = np.flatnonzero(opens)
    return starts, np.diff(starts, append=len(opens))
