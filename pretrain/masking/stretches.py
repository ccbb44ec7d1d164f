"""The selections of XLNet and MASS, which place their spans by position."""

import numpy as np

from pretrain.arrays import Flags, Ints, offsets, ranges
from pretrain.masking.budget import budgets_of, shuffled
from pretrain.masking.documents import Documents
from pretrain.masking.strategy import Strategy
from pretrain.masking.units import draw_spans
from pretrain.seeding import uniform

_AT_EACH_END = 0.2


def select_fragment(documents: Documents, strategy: Strategy) -> Flags:
    """MASS: one run of the whole budget, at the start, at the end, or anywhere."""
    sizes = budgets_of(documents.lengths, documents, strategy)
    latest = documents.lengths - sizes
    place = uniform(documents.keys, "fragment's place")
    anywhere = (uniform(documents.keys, "fragment's start") * (latest + 1)).astype(np.int64)
    starts = np.select([place < _AT_EACH_END, place < 2 * _AT_EACH_END], [0, latest], anywhere)
    targets = np.zeros(len(documents.tokens), dtype=bool)
    targets[ranges(offsets(documents.lengths) + starts, sizes)] = True
    return targets


def select_by_sweep(documents: Documents, strategy: Strategy) -> Flags:
    """XLNet: a sweep, then single tokens at random until the budget is met."""
    budgets = budgets_of(documents.lengths, documents, strategy)
    targets = sweep(documents, budgets, strategy)
    missing = budgets - np.bincount(documents.owners[targets], minlength=len(budgets))
    order = shuffled(documents)
    free = ~targets[order]
    counted = np.cumsum(free)
    before: Ints = (counted - free)[offsets(documents.lengths)]
    targets[order[free & (counted <= (before + missing)[documents.owners])]] = True
    return targets


def sweep(documents: Documents, budgets: Ints, strategy: Strategy) -> Flags:
    """Each span of tokens opens at a unit's start, within a context of 1/rate times its length."""
    assert strategy.rate is not None
    keys, count, context = documents.token_keys, len(documents.tokens), round(1 / strategy.rate)
    spans = draw_spans(keys, documents.lengths[documents.owners], strategy).data
    splits = uniform(keys, "context split").data
    openings = np.where(documents.unit_starts(strategy.layers), np.arange(count), count)
    next_opening = np.minimum.accumulate(openings[::-1])[::-1].data
    taken, end = bytearray(count), 0
    for length, left in zip(documents.lengths.tolist(), budgets.tolist(), strict=True):
        here, end = end, end + length
        while left and here < end:
            span = min(spans[here], left)
            skipped = int(splits[here] * span * context)
            if here + skipped >= end or (start := next_opening[here + skipped]) + span > end:
                break
            taken[start : start + span] = b"\1" * span
            left -= span
            here = start + span + span * context - skipped
    return np.frombuffer(taken, dtype=bool)
