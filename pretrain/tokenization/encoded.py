"""Text in which every token knows its characters, and the tags of spans in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
from tokenizers import Encoding, Tokenizer

from pretrain.arrays import Flags, Ints, Span, offsets, ranges
from pretrain.masking.documents import INSIDE, JOINED, Tags
from pretrain.seeding import derive, key
from pretrain.tokenization.characters import Codes, Kinds, codes_of, kind_table

BETWEEN_CHUNKS = "\0"  # so that no word or phrase runs from one into the next


@dataclass(frozen=True)
class Encoded:
    text: str  # the chunks, joined
    ids: Ints  # [tokens]
    starts: Ints  # [tokens]: characters of `text`
    stops: Ints  # [tokens]
    lengths: Ints  # [chunks]: in tokens
    origins: Ints  # [chunks]: where each begins in `text`
    annotations: Sequence[Span] = ()  # characters of `text`

    @classmethod
    def from_texts(cls, texts: Sequence[str], backend_tokenizer: Tokenizer) -> Self:
        return cls.of(texts, backend_tokenizer.encode_batch(texts, add_special_tokens=False), ())

    @classmethod
    def of(
        cls, texts: Sequence[str], encodings: list[Encoding], annotations: Sequence[Sequence[Span]]
    ) -> Self:
        lengths = np.fromiter(map(len, encodings), np.int64)
        shifts = offsets(np.fromiter(map(len, texts), np.int64) + len(BETWEEN_CHUNKS))
        pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
        bounds = np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2).T
        starts, stops = bounds + np.repeat(shifts, lengths)
        return cls(
            BETWEEN_CHUNKS.join(texts) + BETWEEN_CHUNKS,
            np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int64),
            starts,
            np.maximum(stops, starts + 1),
            lengths,
            shifts,
            [
                (start + shift, stop + shift)
                for spans, shift in zip(annotations, shifts.tolist(), strict=False)
                for start, stop in spans
            ],
        )

    @cached_property
    def codes(self) -> Codes:
        return codes_of(self.text)

    @cached_property
    def kinds(self) -> Kinds:
        return kind_table()[self.codes]

    @cached_property
    def firsts(self) -> Ints:
        """The first token of each chunk that has one."""
        return offsets(self.lengths)[self.lengths > 0]


def tags_of_tokens(starts: Ints, stops: Ints, count: int) -> Tags:
    """Tag spans of tokens. Spans that overlap become one, and spans that touch stay apart."""

    def covered(firsts: Ints) -> Flags:
        edges = np.bincount(firsts, minlength=count + 1) - np.bincount(stops, minlength=count + 1)
        return np.cumsum(edges[:count]) > 0

    starts, stops = starts[starts < stops], stops[starts < stops]
    tags: Tags = (covered(starts) * INSIDE | covered(starts + 1) * JOINED).astype(np.uint8)
    return tags


def tags_of_characters(encoded: Encoded, spans: object) -> Tags:
    """Tag spans of characters. Each takes every token that it touches."""
    starts, stops = np.array(spans, dtype=np.int64).reshape(-1, 2).T
    firsts = np.searchsorted(np.maximum.accumulate(encoded.stops), starts, side="right")
    ends = np.searchsorted(np.maximum.accumulate(encoded.starts), stops)
    return tags_of_tokens(firsts, ends, len(encoded.ids))


def without_overlaps(starts: Ints, stops: Ints, origins: Ints) -> tuple[Ints, Ints]:
    """Drop spans until none overlap.

    A span beats any that it contains. Other overlaps are settled by a draw that is keyed by the
    span's start within its chunk, so that other chunks cannot change it. `origins` are the chunks'
    starts.
    """
    order = np.lexsort((-stops, starts))
    starts, stops = starts[order], stops[order]
    outermost = np.diff(np.maximum.accumulate(stops), prepend=-1) > 0
    starts, sizes = starts[outermost], (stops - starts)[outermost]

    counted_from = origins[origins.searchsorted(starts, "right") - 1]
    draws = derive(key("overlap"), starts - counted_from)
    used = np.zeros(stops.max(initial=0), dtype=bool)
    won = np.zeros(len(starts), dtype=bool)
    open_ = np.arange(len(starts))
    while len(open_):
        # A span wins when no rival that is still open has a higher draw.
        covered, firsts = ranges(starts[open_], sizes[open_]), offsets(sizes[open_])
        best = np.zeros(len(used), dtype=np.uint64)
        np.maximum.at(best, covered, np.repeat(draws[open_], sizes[open_]))
        winners = open_[np.maximum.reduceat(best[covered], firsts) == draws[open_]]
        won[winners] = True
        used[ranges(starts[winners], sizes[winners])] = True
        open_ = open_[~np.logical_or.reduceat(used[covered], firsts)]
    return starts[won], starts[won] + sizes[won]
