"""From stretches of text to a layer of tags."""

import numpy as np

from pretrain.arrays import Flags, Ints, offsets, ranges
from pretrain.masking.documents import INSIDE, JOINED, Tags
from pretrain.seeding import derive, key
from pretrain.words.encoded import Encoded


def tags_of_tokens(starts: Ints, stops: Ints, count: int) -> Tags:
    """Spans that overlap become one; spans that only touch stay apart."""

    def covered(firsts: Ints) -> Flags:
        edges = np.bincount(firsts, minlength=count + 1) - np.bincount(stops, minlength=count + 1)
        return np.cumsum(edges[:count]) > 0

    starts, stops = starts[starts < stops], stops[starts < stops]
    tags: Tags = (covered(starts) * INSIDE | covered(starts + 1) * JOINED).astype(np.uint8)
    return tags


def tags_of_characters(encoded: Encoded, spans: object) -> Tags:
    """A span, given as a start and a stop, takes every token that it touches."""
    starts, stops = np.array(spans, dtype=np.int64).reshape(-1, 2).T
    firsts = np.searchsorted(np.maximum.accumulate(encoded.stops), starts, side="right")
    ends = np.searchsorted(np.maximum.accumulate(encoded.starts), stops)
    return tags_of_tokens(firsts, ends, len(encoded.ids))


def without_overlaps(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """A span beats any that it contains, and other overlaps are settled by a keyed draw."""
    order = np.lexsort((-stops, starts))
    starts, stops = starts[order], stops[order]
    outermost = np.diff(np.maximum.accumulate(stops), prepend=-1) > 0
    starts, sizes = starts[outermost], (stops - starts)[outermost]

    draws = derive(key("overlap"), starts)
    used = np.zeros(stops.max(initial=0), dtype=bool)
    won = np.zeros(len(starts), dtype=bool)
    open_ = np.arange(len(starts))
    while len(open_):
        # A span wins when no rival that is still open has a higher draw.
        slots, firsts = ranges(starts[open_], sizes[open_]), offsets(sizes[open_])
        best = np.zeros(len(used), dtype=np.uint64)
        np.maximum.at(best, slots, np.repeat(draws[open_], sizes[open_]))
        winners = open_[np.maximum.reduceat(best[slots], firsts) == draws[open_]]
        won[winners] = True
        used[ranges(starts[winners], sizes[winners])] = True
        open_ = open_[~np.logical_or.reduceat(used[slots], firsts)]
    return starts[won], starts[won] + sizes[won]
