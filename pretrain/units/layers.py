"""Layers of tags in the cache: where a text's words, phrases or entities lie, a byte a token."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from pretrain.arrays import runs
from pretrain.corpus.cache import cached
from pretrain.corpus.chunks import in_batches
from pretrain.corpus.shards import Batches, State, write_shards
from pretrain.corpus.tables import Column, join_tables, write_table
from pretrain.corpus.tokens import Tokens
from pretrain.errors import require
from pretrain.files import read_json, write_json
from pretrain.masking.documents import INSIDE, JOINED, Tags
from pretrain.units.characters import UNSPACED
from pretrain.units.counting import Stretch
from pretrain.units.encoded import Encoded
from pretrain.units.spelling import Spelling

_BATCH_CHARACTERS = 200_000
_STRETCH_TOKENS = 1 << 20
_SAMPLE_PARTS, _SAMPLE_PART_TOKENS = 32, 8192

# From chunks and their word tags (empty for the word layer itself) to a layer's tags.
Find = Callable[[Encoded, Tags], Tags]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Coverage:
    tokens: int = 0
    inside: int = 0  # tokens in a unit
    grouped: int = 0  # tokens in a unit of several tokens (words) or of several words (the others)
    unspaced: int = 0  # tokens in a script whose words cannot be found

    @classmethod
    def of(cls, encoded: Encoded, tags: Tags, words: Tags) -> Self:
        joined = tags & JOINED != 0
        within_word = words & JOINED != 0 if len(words) else np.zeros_like(joined)
        starts, sizes = runs(~(joined | within_word))
        return cls(
            len(tags),
            int(np.count_nonzero(tags & INSIDE)),
            int(sizes[np.logical_or.reduceat(joined & ~within_word, starts)].sum()),
            int(np.count_nonzero(encoded.kinds[encoded.stops - 1] == UNSPACED)),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class TagLayer:
    def __init__(self, folder: Path, tokens: Tokens) -> None:
        self.key = folder.name
        self.tags = Column(folder / "tags.arrow", "tag")
        self.coverage = Coverage(*read_json(folder / "coverage.json"))
        self._ids = tokens.ids

    def stretches(self) -> Iterator[Stretch]:
        """The whole text, cut where possible at punctuation, which no n-gram crosses."""
        start, count = 0, len(self._ids)
        while start < count:
            stop = min(start + _STRETCH_TOKENS, count)
            if stop < count:
                marks = np.flatnonzero(self.tags.read(start + 1, stop) & (JOINED | INSIDE) == 0)
                stop = start + 1 + int(marks[-1]) if len(marks) else stop
            yield Stretch(self._ids.read(start, stop).astype(np.int64), self.tags.read(start, stop))
            start = stop

    def sample(self) -> Stretch:
        """Evenly spaced parts of the text; all of a short one."""
        count = len(self._ids)
        step = max(_SAMPLE_PART_TOKENS, count // _SAMPLE_PARTS)
        parts = [
            (start, min(start + _SAMPLE_PART_TOKENS, count)) for start in range(0, count, step)
        ]
        return Stretch(
            np.concatenate([self._ids.read(*part) for part in parts], dtype=np.int64),
            np.concatenate([self.tags.read(*part) for part in parts]),
        )


def cached_layer(
    tokens: Tokens,
    spelling: Spelling,
    what: str,
    made_from: object,
    load: Callable[[], Find],
    words: TagLayer | None = None,
    annotations: str | None = None,
) -> TagLayer:
    """The text is read again, since the token cache keeps neither case nor character offsets."""

    def write(find: Find, folder: Path, batches: Batches, state: State) -> None:
        with write_table(folder / "tags.arrow", tag="uint8") as table:
            for batch in batches:
                texts, _, spans, _ = zip(*batch, strict=True)
                encoded = Encoded.from_texts(texts, spelling.encoder, spans)
                if not len(encoded.ids):
                    continue
                part = (state["tokens"], state["tokens"] + len(encoded.ids))
                _require_aligned(
                    tokens,
                    part[1] <= len(tokens.ids)
                    and np.array_equal(encoded.ids, tokens.ids.read(*part)),
                )
                word_tags = words.tags.read(*part) if words else np.zeros(0, np.uint8)
                tags = find(encoded, word_tags)
                table.append(tag=tags)
                coverage = Coverage(*state["coverage"]) + Coverage.of(encoded, tags, word_tags)
                state.update(tokens=part[1], coverage=astuple(coverage))

    def build(folder: Path) -> None:
        find = load()
        logger.info("Finding the %s in %s", what, tokens.text.name)
        state: State = {"tokens": 0, "coverage": []}
        batches = in_batches(tokens.text.chunks(annotations), _BATCH_CHARACTERS)
        shards = write_shards(folder, batches, state, partial(write, find))
        _require_aligned(tokens, state["tokens"] == len(tokens.ids))
        join_tables(folder / "tags.arrow", shards, "tag", "uint8")
        write_json(folder / "coverage.json", state["coverage"])

    name = [tokens.key, what, made_from, words.key if words else None]
    return TagLayer(cached("layers", name, build), tokens)


def _require_aligned(tokens: Tokens, aligned: bool) -> None:
    require(
        aligned,
        f"{tokens.text.name} gave other tokens when it was read again, as it can where a span of "
        "masking.annotations ends inside a word of a very long record. Divide such records.",
    )
