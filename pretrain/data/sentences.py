"""A text's sentences, gathered into chunks that each fill a row of a pair objective."""

from collections.abc import Iterable, Iterator
from itertools import count, islice, pairwise
from pathlib import Path

import numpy as np

from pretrain.arrays import Span
from pretrain.corpus.cache import cached
from pretrain.corpus.splits import Split
from pretrain.corpus.tables import Column, write_table
from pretrain.files import read_json, write_json
from pretrain.masking.documents import JOINED
from pretrain.seeding import derive, key, uniform
from pretrain.units.layers import TagLayer

_SHORT_AIM_SHARE = 0.1
_BLOCK = 1 << 16
_SENTENCE_COLUMNS = ("start", "stop", "document")


class SentenceIndex:
    """A sentence is a span of tokens and its document's number; a chunk, a range of sentences."""

    def __init__(self, split: Split, layer: TagLayer, room: int) -> None:
        """`room` is the number of tokens that a row's two sides can hold."""
        folder = cached(
            "sentences",
            [layer.key, split.part, room],
            lambda folder: _write(folder, split.spans(), layer.tags, room),
        )
        self.starts, self.stops, self.documents = (
            Column(folder / "sentences.arrow", name) for name in _SENTENCE_COLUMNS
        )
        self.firsts, self.ends, self.aims = (
            Column(folder / "chunks.arrow", name) for name in ("first", "end", "aim")
        )
        facts = read_json(folder / "facts.json")
        self.document_count: int = facts["documents"]
        self.single_share: float = facts["single"] / len(self.firsts)  # of chunks of one sentence
        self.trimmed_share: float = facts["trimmed"] / facts["tokens"]  # that overflow their rows


def _write(folder: Path, documents: Iterable[Span], tags: Column, room: int) -> None:
    facts = dict.fromkeys(["documents", "single", "trimmed", "tokens"], 0)
    chunks = _chunks(documents, tags, room)
    with (
        write_table(
            folder / "sentences.arrow", **dict.fromkeys(_SENTENCE_COLUMNS, "int64")
        ) as each,
        write_table(folder / "chunks.arrow", first="int64", end="int64", aim="int64") as table,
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
    """Whole sentences, until they reach the aim or the document ends."""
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
    """Mostly a full row, and sometimes any shorter length, as the texts of later tasks are."""
    for first in count(0, _BLOCK):
        keys = derive(key("aims"), np.arange(first, first + _BLOCK))
        short = 2 + (uniform(keys, "length") * (room - 1)).astype(np.int64)
        yield from np.where(uniform(keys, "short") < _SHORT_AIM_SHARE, short, room).tolist()


def _sentences(document: Span, tags: Column, room: int) -> Iterator[Span]:
    """One that is longer than a row counts as several, so that little of it is trimmed."""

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
