"""The samplers that take a fixed number of targets in each document."""

import numpy as np

from pretrain.arrays import Flags, Ints, offsets, ranges, runs
from pretrain.masking.documents import Documents
from pretrain.masking.strategy import Strategy
from pretrain.masking.units import Units, draw_spans
from pretrain.seeding import derive, key, uniform

# 0.15 * 120 is a little over 18 in floating point, and must not be rounded up to 19.
_TOLERANCE = 1e-9
_ORDER_BITS = 24
_AT_EACH_END = 0.2


def select_by_budget(documents: Documents, strategy: Strategy) -> Flags:
    """Visit the units in random order, and take those that fit, as BERT and ALBERT do."""
    units = Units.of(documents, strategy)
    sequence = units.sequence
    if strategy.rate_of == "units":
        costs, left = np.ones_like(units.sizes), budgets_of(sequence.lengths, sequence, strategy)
    else:
        costs, left = units.sizes, budgets_of(units.lengths, sequence, strategy)
    if len(strategy.span_weights) > 1 or strategy.gap:
        return units.tokens_of(_take_spans(sequence, costs, left, strategy), documents)
    return units.tokens_of(_take_singly(sequence, costs, left), documents)


def select_by_cover(documents: Documents, strategy: Strategy) -> Flags:
    """Open spans at random tokens, let them merge, and stop at the budget, as SpanBERT does."""
    units = Units.of(documents, strategy)
    owning_unit = np.repeat(np.arange(len(units.sizes)), units.sizes)
    edges = np.append(units.starts, len(documents.tokens))
    order = shuffled(documents)
    budgets = budgets_of(documents.lengths, documents, strategy)
    # The first free token in a shuffle is a uniform draw among the free ones. Every token that is
    # visited becomes a target or is one already, so the budget bounds the visits.
    anchors = order[documents.positions < budgets[documents.owners]]
    owners, first_units = documents.owners[anchors], owning_unit[anchors]
    counts = units.sequence.lengths
    spans = draw_spans(documents.token_keys[anchors], counts[owners], strategy)
    stops = edges[np.minimum(first_units + spans, np.cumsum(counts)[owners])]

    taken, left = bytearray(len(documents.tokens)), budgets.tolist()
    visits = (array.tolist() for array in (owners, anchors, edges[first_units], stops))
    for owner, anchor, start, stop in zip(*visits, strict=True):
        if left[owner] and not taken[anchor]:
            while (new := taken.count(0, start, stop)) > left[owner]:
                stop -= new - left[owner]
            taken[start:stop] = b"\1" * (stop - start)
            left[owner] -= new
    return np.frombuffer(taken, dtype=bool)


def budgets_of(lengths: Ints, documents: Documents, strategy: Strategy) -> Ints:
    assert strategy.rate is not None
    exact = strategy.rate * lengths
    if strategy.rounding == "nearest":
        budgets = np.maximum(1, np.floor(exact + 0.5 + _TOLERANCE))
    elif strategy.rounding == "up":
        budgets = np.ceil(exact - _TOLERANCE)
    else:
        budgets = np.floor(exact + uniform(derive(documents.keys, key("budget")), "rounding"))
    capped: Ints = np.minimum(budgets, strategy.max_targets or np.inf).astype(np.int64)
    return capped


def shuffled(documents: Documents) -> Ints:
    """Shuffle each document's indices. One sort of packed numbers is faster than an argsort."""
    place_bits = int(documents.lengths.max(initial=0)).bit_length()
    draws = derive(documents.token_keys, key("order")) >> np.uint64(64 - _ORDER_BITS)
    packed = ((documents.owners << _ORDER_BITS | draws.view(np.int64)) << place_bits) | (
        documents.positions
    )
    packed.sort()
    order: Ints = (packed & ((1 << place_bits) - 1)) + np.repeat(
        offsets(documents.lengths), documents.lengths
    )
    return order


def _take_singly(sequence: Documents, costs: Ints, left: Ints) -> Flags:
    """Take units in rounds. In each, a document takes them until the first that does not fit."""
    taken = np.zeros(len(costs), dtype=bool)
    waiting = shuffled(sequence)
    if costs.max(initial=1) == 1:  # then the first of each shuffle all fit
        taken[waiting[sequence.positions < np.repeat(left, sequence.lengths)]] = True
        return taken
    while left.any():
        waiting = waiting[costs[waiting] <= left[sequence.owners[waiting]]]
        if not len(waiting):
            break
        owners, prices = sequence.owners[waiting], costs[waiting]
        totals = np.cumsum(prices)
        firsts, counts = runs(np.diff(owners, prepend=-1) != 0)
        fits = totals <= np.repeat((totals - prices)[firsts] + left[owners[firsts]], counts)
        taken[waiting[fits]] = True
        left = left - np.bincount(owners[fits], prices[fits], len(left)).astype(np.int64)
        waiting = waiting[~fits] if left.any() else waiting
    return taken


def _take_spans(sequence: Documents, costs: Ints, budgets: Ints, strategy: Strategy) -> Flags:
    """Take spans. Each is shortened until it fits, and skipped if it then meets another."""
    order = shuffled(sequence)
    spans = draw_spans(sequence.token_keys[order], sequence.lengths[sequence.owners], strategy)
    # Most visits are never made, and a memoryview converts only the numbers that are read.
    starts, stops, spent = order.data, (order + spans).data, np.append(0, np.cumsum(costs)).data
    taken, gap = bytearray(len(costs)), strategy.gap
    end = 0
    for length, left in zip(sequence.lengths.tolist(), budgets.tolist(), strict=True):
        first, end = end, end + length
        for start, stop in zip(starts[first:end], stops[first:end], strict=True):
            if not left:
                break
            stop = min(stop, end)
            while (cost := spent[stop] - spent[start]) > left:
                stop -= 1
            if cost and taken.find(1, max(first, start - gap), min(end, stop + gap)) < 0:
                taken[start:stop] = b"\1" * (stop - start)
                left -= cost
    return np.frombuffer(taken, dtype=bool)


def select_fragment(documents: Documents, strategy: Strategy) -> Flags:
    """Take the whole budget as one run at the start, at the end or anywhere, as MASS does."""
    sizes = budgets_of(documents.lengths, documents, strategy)
    latest = documents.lengths - sizes
    place = uniform(documents.keys, "fragment's place")
    anywhere = (uniform(documents.keys, "fragment's start") * (latest + 1)).astype(np.int64)
    starts = np.select([place < _AT_EACH_END, place < 2 * _AT_EACH_END], [0, latest], anywhere)
    targets = np.zeros(len(documents.tokens), dtype=bool)
    targets[ranges(offsets(documents.lengths) + starts, sizes)] = True
    return targets


def select_by_sweep(documents: Documents, strategy: Strategy) -> Flags:
    """Sweep the text as XLNet does, and then take random tokens until the budget is met."""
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
    """Open each span at a unit's start, within a context of 1/rate times its length."""
    assert strategy.rate is not None
    keys, count, context = documents.token_keys, len(documents.tokens), round(1 / strategy.rate)
    spans = draw_spans(keys, documents.lengths[documents.owners], strategy).data
    splits = uniform(keys, "context split").data
    openings = np.where(documents.unit_starts(strategy.unit_kinds), np.arange(count), count)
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
