"""Rows of sentence pairs, drawn as BERT and ALBERT draw them, afresh for each key."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from itertools import count, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pretrain.arrays import IGNORED, Ints, Span
from pretrain.boundaries.tags import SENTENCES, UnitTags, cached_tags
from pretrain.cache.entries import cached
from pretrain.cache.tables import Column, write_table
from pretrain.corpus.splits import Split
from pretrain.data.packing import examples_of
from pretrain.data.rows import Examples
from pretrain.errors import require
from pretrain.files import read_json, write_json
from pretrain.masking.documents import JOINED
from pretrain.seeding import Keys, derive, key, uniform
from pretrain.tokenization.decoder import TokenDecoder

PAIR_STRUCTURE_TOKENS = 3
_GENUINE, _FALSE = 0, 1
_PURPOSES = ("cut", "coin", "foreign")  # the keys of `_Draws`
# Shares of negative pairs.
_NOTABLY_UNEVEN, _USELESSLY_UNEVEN = 0.6, 0.9
_SHORT_AIM_SHARE = 0.1
_BLOCK = 1 << 16
_SENTENCE_COLUMNS = ("start", "stop", "document")

logger = logging.getLogger(__name__)


class Pairing(IntEnum):
    """What becomes of a stretch of sentences."""

    NEXT_SENTENCE = 0  # two sides; half the time the second is foreign
    SENTENCE_ORDER = 1  # two sides; half the time they trade places
    CONSECUTIVE = 2  # two sides as they stand, with no label
    WHOLE = 3  # one side


class _Draws(NamedTuple):
    cut: float
    negative: float
    foreign: float


class SentencePairs:
    def __init__(
        self, split: Split, token_decoder: TokenDecoder, pairings: Callable[[Keys], Ints]
    ) -> None:
        self.row_length = split.row_length
        self._room = self.row_length - PAIR_STRUCTURE_TOKENS
        column = cached_tags(split.tokens, SENTENCES)
        self._index = SentenceIndex(split, column, self._room)
        self._ids, self._pairings, self._name = split.tokens.ids, pairings, split.name
        self._blank = token_decoder.blank

    def __len__(self) -> int:
        return len(self._index.firsts)

    def first_token(self, row: int) -> int:
        return self._index.starts[self._index.firsts[row]]

    def account(self, needs_foreign_text: bool, refuse: bool) -> str:
        """Say how even the labels will be. With `refuse`, pairs that teach nothing are an error."""
        index = self._index
        negatives = 0.5 + index.single_share / 2
        trouble, fatal = None, False
        if negatives > _NOTABLY_UNEVEN:
            fatal = negatives > _USELESSLY_UNEVEN
            trouble = (
                f"{index.single_share:.0%} of the examples in {self._name} are a single sentence, "
                f"which can only be paired with foreign text, so {negatives:.0%} of the pairs are "
                "negative. Pairs need documents of several sentences: keep a document's lines "
                "together (data.documents=blocks), raise data.max_length, or use objective=mlm."
            )
        elif index.document_count == 1 and needs_foreign_text:
            fatal = True
            trouble = (
                f"{self._name} is one document, and a negative pair takes its second half from "
                "another. Put blank lines between the documents, or use objective=mlm_sop."
            )
        if trouble:
            require(not (refuse and fatal), trouble)
            logger.warning("%s", trouble)
        return (
            f"{len(self):,} an epoch, {negatives:.0%} negative; about {index.trimmed_share:.0%} of "
            "the tokens are trimmed to fit, differently each epoch"
        )

    def read(
        self, rows: Ints, row_keys: Keys, unit_tags: Mapping[str, Column] | None = None
    ) -> Examples:
        draws = zip(*(uniform(row_keys, name).tolist() for name in _PURPOSES), strict=True)
        pairings = self._pairings(row_keys).tolist()
        drawn = [
            self._pair(chunk, pairing, _Draws(*numbers))
            for chunk, pairing, numbers in zip(rows.tolist(), pairings, draws, strict=True)
        ]
        sides = [
            _trimmed(list(map(self._without_line_ends, spans)), self._room, row_key)
            for (spans, _), row_key in zip(drawn, derive(row_keys, key("trim")), strict=True)
        ]
        examples = examples_of(sides, row_keys, self._ids, unit_tags)
        return examples._replace(pair_labels=np.array([label for _, label in drawn]))

    def _without_line_ends(self, side: Span) -> Span:
        """Drop trailing line ends. A last sentence has none, which would give the label away."""
        start, stop = side
        while stop - start > 1 and self._blank[self._ids[stop - 1]]:
            stop -= 1
        return start, stop

    def _pair(self, chunk: int, pairing: int, draws: _Draws) -> tuple[list[Span], int]:
        index = self._index
        first, end = index.firsts[chunk], index.ends[chunk]
        start, stop = index.starts[first], index.stops[end - 1]
        if pairing == Pairing.WHOLE or (pairing == Pairing.CONSECUTIVE and stop - start == 1):
            return [(start, stop)], IGNORED
        if end - first > 1:
            cut = index.starts[first + 1 + int(draws.cut * (end - first - 1))]
        elif pairing == Pairing.CONSECUTIVE:
            cut = start + 1 + int(draws.cut * (stop - start - 1))
        else:
            cut = stop
        a, b = (start, cut), (cut, stop)
        if pairing == Pairing.CONSECUTIVE:
            return [a, b], IGNORED
        if cut == stop or (pairing == Pairing.NEXT_SENTENCE and draws.negative < 0.5):
            return [a, self._foreign(first, index.aims[chunk] - (cut - start), draws)], _FALSE
        return ([b, a], _FALSE) if draws.negative < 0.5 else ([a, b], _GENUINE)

    def _foreign(self, own_sentence: int, aim: int, draws: _Draws) -> Span:
        """Take whole sentences of another document, if there is one, until they reach the aim."""
        index, owners = self._index, self._index.documents
        own = owners[own_sentence]
        low, high = bisect_left(owners, own), bisect_right(owners, own)
        others = len(owners) - (high - low)
        first = int(draws.foreign * (others or len(owners)))
        if others and first >= low:
            first += high - low
        start, end = index.starts[first], min(first + max(1, aim), len(owners))
        stops = index.stops.read(first, end)[owners.read(first, end) == owners[first]]
        return start, int(stops[min(int(np.searchsorted(stops, start + aim)), len(stops) - 1)])


def _trimmed(sides: list[Span], room: int, row_key: np.uint64) -> list[Span]:
    """Take tokens from the front or the back of the longer side, until both sides fit."""
    lengths = [stop - start for start, stop in sides]
    if sum(lengths) <= room:
        return sides
    kept = [min(lengths[0], max((room + 1) // 2, room - sum(lengths[1:])))]
    kept += [room - kept[0]] * (len(sides) - 1)
    trimmed = []
    for side, ((start, stop), length) in enumerate(zip(sides, kept, strict=True)):
        if excess := stop - start - length:
            from_front = derive(row_key, 2 * np.arange(excess) + side) >> np.uint64(63)
            start += int(from_front.sum())
        trimmed.append((start, start + length))
    return trimmed


class SentenceIndex:
    """A sentence is a span of tokens and its document's number; a chunk, a range of sentences."""

    def __init__(self, split: Split, column: UnitTags, room: int) -> None:
        # `room` is the number of tokens that a row's two sides can hold.
        folder = cached(
            "sentences",
            [column.key, split.part, room],
            lambda folder: _write(folder, split.documents, column.tags, room),
            split.tokens.text.location,
        )
        self.starts, self.stops, self.documents = (
            Column.of(folder, name) for name in _SENTENCE_COLUMNS
        )
        self.firsts, self.ends, self.aims = (
            Column.of(folder, name) for name in ("first", "end", "aim")
        )
        facts = read_json(folder / "facts.json")
        self.document_count: int = facts["documents"]
        self.single_share: float = facts["single"] / len(self.firsts)  # of chunks of one sentence
        self.trimmed_share: float = facts["trimmed"] / facts["tokens"]  # that overflow their rows


def _write(folder: Path, documents: Iterable[Span], tags: Column, room: int) -> None:
    facts = dict.fromkeys(["documents", "single", "trimmed", "tokens"], 0)
    chunks = _chunks(documents, tags, room)
    with (
        write_table(folder, **dict.fromkeys(_SENTENCE_COLUMNS, "int64")) as each,
        write_table(folder, first="int64", end="int64", aim="int64") as table,
    ):
        while batch := list(islice(chunks, _BLOCK)):
            sizes = np.array([len(sentences) for sentences, _ in batch])
            ends = each.length + np.cumsum(sizes)
            table.append(first=ends - sizes, end=ends, aim=[aim for _, aim in batch])
            starts, stops, owners = np.array([row for rows, _ in batch for row in rows]).T
            each.append(start=starts, stop=stops, document=owners)
            lengths = np.array([rows[-1][1] - rows[0][0] for rows, _ in batch])
            facts["documents"] = int(owners[-1]) + 1
            facts["single"] += int((sizes == 1).sum())
            facts["trimmed"] += int(np.maximum(0, lengths - room).sum())
            facts["tokens"] += int(lengths.sum())
    write_json(folder / "facts.json", facts)


def _chunks(
    documents: Iterable[Span], tags: Column, room: int
) -> Iterator[tuple[list[tuple[int, int, int]], int]]:
    """Yield runs of whole sentences that reach the target length or the document's end."""
    aims = _aims(room)
    aim = next(aims)
    for number, document in enumerate(documents):
        chunk = []
        for start, stop in _sentences(document, tags, room):
            chunk.append((start, stop, number))
            if stop - chunk[0][0] >= aim or stop == document[1]:
                yield chunk, aim
                chunk, aim = [], next(aims)


def _aims(room: int) -> Iterator[int]:
    """Yield target lengths: mostly a full row, and sometimes less, as in the texts of tasks."""
    for first in count(0, _BLOCK):
        keys = derive(key("aims"), np.arange(first, first + _BLOCK))
        short = 2 + (uniform(keys, "length") * (room - 1)).astype(np.int64)
        yield from np.where(uniform(keys, "short") < _SHORT_AIM_SHARE, short, room).tolist()


def _sentences(document: Span, tags: Column, room: int) -> Iterator[Span]:
    """Yield a document's sentences. One that exceeds a row is divided, so little is trimmed."""

    def bounds() -> Iterator[int]:
        yield document[0]
        for first in range(document[0] + 1, document[1], _BLOCK):
            opens = tags.read(first, min(first + _BLOCK, document[1])) & JOINED == 0
            yield from (first + np.flatnonzero(opens)).tolist()
        yield document[1]

    step = max(1, (room + 1) // 2)
    for start, stop in pairwise(bounds()):
        if stop - start <= room:
            yield start, stop
        else:
            yield from ((first, min(first + step, stop)) for first in range(start, stop, step))
