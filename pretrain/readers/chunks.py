"""Chunks: documents, with the long ones cut into parts of a bounded size."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pretrain.arrays import Span

CHUNK_CHARACTERS = 16_384

_BATCH_CHUNKS = 10_000
# In order of preference. A line end seldom lies inside a phrase.
_CUTS = [re.compile(cut, re.DOTALL) for cut in (r".*\S(?=\n)", r".*\S(?=\s)", r".*[^\w\s]")]


class Chunk(NamedTuple):
    """A document, or a part of a long one."""

    text: str
    starts_document: bool
    annotations: tuple[Span, ...] = ()
    starts_second: bool = False  # text of a pair, whose two texts are one document


def cut(text: str) -> int:
    """Return a place to split the text where tokenising the halves apart changes no token."""
    return next((match.end() for pattern in _CUTS if (match := pattern.match(text))), len(text))


def in_batches(chunks: Iterable[Chunk], characters: int) -> Iterator[list[Chunk]]:
    batch: list[Chunk] = []
    size = 0
    for chunk in chunks:
        batch.append(chunk)
        size += len(chunk.text)
        if size >= characters or len(batch) >= _BATCH_CHUNKS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
