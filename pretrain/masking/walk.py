"""Span selection by a left-to-right walk with a Bernoulli draw at every free position."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pretrain.arrays import Flags, Ints, ranges
from pretrain.masking.documents import Documents
from pretrain.masking.strategy import Strategy
from pretrain.masking.units import SHORT_TEXT_RULES, Units, draw_spans
from pretrain.seeding import uniform

_PROBABILITY_GRID = np.linspace(0.0, 1.0, 513)


def select_by_walk(documents: Documents, strategy: Strategy) -> Flags:
    units = Units.of(documents, strategy)
    return units.tokens_of(_walk(units.sequence, strategy), documents)


def _walk(documents: Documents, strategy: Strategy) -> Flags:
    """Draw for every position at once, then drop the spans that the walk would step over."""
    keys = documents.token_keys
    chances = start_probabilities(strategy, documents.lengths)[documents.owners]
    starts = np.flatnonzero(uniform(keys, "span start") < chances)

    document_lengths = documents.lengths[documents.owners[starts]]
    room = document_lengths - documents.positions[starts]
    spans = draw_spans(keys[starts], document_lengths, strategy)

    taken = _visited(starts, resumes=starts + np.minimum(spans + strategy.gap, room))
    spans = np.minimum(spans, room)[taken]
    targets = np.zeros(len(keys), dtype=bool)
    targets[ranges(starts[taken], spans)] = True
    return targets


def _visited(starts: Ints, resumes: Ints) -> Flags:
    """Return which candidate spans the walk opens, given where it resumes after each."""
    visited = np.ones(len(starts) + 1, dtype=bool)  # the extra entry is the end of the text
    # A candidate that no earlier one reaches is opened for certain. The others lie in short
    # clusters, which are all followed side by side.
    visited[1:-1] = np.maximum.accumulate(resumes)[:-1] <= starts[1:]
    successors = np.searchsorted(starts, resumes)
    frontier = np.flatnonzero(visited[:-1])
    while len(frontier):
        frontier = successors[frontier]
        frontier = frontier[~visited[frontier]]
        visited[frontier] = True
    return visited[:-1]


def start_probabilities(strategy: Strategy, lengths: Ints) -> NDArray[np.float64]:
    """Return the start probability for each document length, as set or as the rate implies."""
    if strategy.rate is None:
        return np.full(len(lengths), strategy.start_probability)
    if len(strategy.span_weights) == 1 and not strategy.gap:
        return np.full(len(lengths), strategy.rate)
    # A power of two, so that batches share one table.
    longest = 1 << int(lengths.max(initial=1)).bit_length()
    rates = _rate_table(strategy.span_odds, strategy.gap, strategy.short_text_rules, longest)
    distinct, which = np.unique(lengths, return_inverse=True)
    return np.array([np.interp(strategy.rate, rates[n], _PROBABILITY_GRID) for n in distinct])[
        which
    ]


@lru_cache(maxsize=8)
def _rate_table(
    odds: tuple[float, ...], gap: int, short_text_rules: bool, longest: int
) -> NDArray[np.float64]:
    """Return the exact expected rate, by document length (rows) and start probability (columns)."""
    p = _PROBABILITY_GRID
    # targets[n] is the number expected when the walk stands at a free position with n tokens left.
    targets = np.zeros((longest + 1, len(p)))
    for left in range(1, longest + 1):
        opened = sum(
            chance * (min(span, left) + targets[max(0, left - span - gap)])
            for span, chance in enumerate(odds, start=1)
        )
        targets[left] = (1 - p) * targets[left - 1] + p * opened
    rates = targets / np.maximum(1, np.arange(longest + 1))[:, None]
    if short_text_rules:
        for length, span in reversed(SHORT_TEXT_RULES):
            rows = min(length, longest)
            shortened = (*odds[: span - 1], sum(odds[span - 1 :]))
            rates[: rows + 1] = _rate_table(shortened, gap, False, rows)
    return rates
