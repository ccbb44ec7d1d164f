"""Tags in the cache: where a text's words, phrases or entities lie, a byte a token."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from tokenizers import Encoding

from pretrain.arrays import Flags, runs
from pretrain.boundaries.collocations import Collocations
from pretrain.boundaries.counting import TokenBlock
from pretrain.boundaries.segmentation import find_sentences
from pretrain.cache.entries import build_entry, entry_folder, is_ready
from pretrain.cache.tables import Column, write_table
from pretrain.cache.workers import Build, run_builds
from pretrain.corpus.passes import Add, Output
from pretrain.corpus.tokens import Tokens
from pretrain.errors import require
from pretrain.files import digest, read_json, write_json
from pretrain.masking.documents import INSIDE, JOINED, OPENING, Tags
from pretrain.readers.chunks import Chunk
from pretrain.tokenization.characters import UNSPACED
from pretrain.tokenization.encoded import Encoded

_BLOCK_TOKENS = 1 << 20
_SAMPLE_PARTS, _SAMPLE_PART_TOKENS = 32, 8192

# From chunks and their word tags (empty when words are sought) to the tags of one kind of unit.
Find = Callable[[Encoded, Tags], Tags]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Coverage:
    tokens: int = 0
    inside: int = 0  # tokens in a unit
    grouped: int = 0  # tokens in a unit of several tokens (words) or of several words (the others)
    unspaced: int = 0  # tokens in a script whose words cannot be found

    @classmethod
    def of(cls, encoded: Encoded | None, tags: Tags, words: Tags) -> Self:
        joined = tags & JOINED != 0
        within_word = words & JOINED != 0 if len(words) else np.zeros_like(joined)
        starts, sizes = runs(~(joined | within_word))
        return cls(
            len(tags),
            int(np.count_nonzero(tags & INSIDE)),
            int(sizes[np.logical_or.reduceat(joined & ~within_word, starts)].sum()),
            int(np.count_nonzero(encoded.kinds[encoded.stops - 1] == UNSPACED)) if encoded else 0,
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class TagMaker(NamedTuple):
    """A kind of unit, and how it is found."""

    what: str
    cache_key: object  # for the cache
    load: Callable[[], Find]
    annotations: str | None = None
    has_a_model: bool = False  # which uses all cores itself, or a GPU, and cannot be forked


SENTENCES = TagMaker("sentences", None, lambda: find_sentences)


class UnitTags:
    def __init__(self, folders: list[Path], tokens: Tokens, cache_key: object) -> None:
        self.key, self.cache_key = digest([folder.name for folder in folders]), cache_key
        self.tags, self.text = Column.of(folders, "tags", "uint8"), tokens.text
        found = (Coverage(*read_json(folder / "coverage.json")) for folder in folders)
        self.coverage, self._ids = sum(found, Coverage()), tokens.ids
        _require_aligned(tokens, len(self.tags) == len(tokens.ids))

    def block(self, start: int, stop: int) -> TokenBlock:
        return TokenBlock(self._ids.load(start, stop).astype(np.int64), self.tags.load(start, stop))

    def blocks(self) -> Iterator[TokenBlock]:
        """Yield the whole text, cut where possible at punctuation, which no n-gram crosses."""
        return self._cut(0, len(self._ids), lambda tags: tags & (JOINED | INSIDE) == 0)

    def by_chunk(self, start: int, stop: int) -> Iterator[TokenBlock]:
        return self._cut(start, stop, lambda tags: tags & OPENING != 0)

    def _cut(self, start: int, end: int, may_open: Callable[[Tags], Flags]) -> Iterator[TokenBlock]:
        while start < end:
            stop = min(start + _BLOCK_TOKENS, end)
            if stop < end:
                marks = np.flatnonzero(may_open(self.tags.load(start + 1, stop)))
                stop = start + 1 + int(marks[-1]) if len(marks) else stop
            yield self.block(start, stop)
            start = stop

    def sample(self) -> TokenBlock:
        """Return evenly spaced parts of the text, or all of a short text."""
        count = len(self._ids)
        starts = range(0, count, max(_SAMPLE_PART_TOKENS, count // _SAMPLE_PARTS))
        parts = [self.block(start, start + _SAMPLE_PART_TOKENS) for start in starts]
        return TokenBlock(
            *(np.concatenate(each) for each in zip(*map(astuple, parts), strict=True))
        )


def cached_tags(tokens: Tokens, maker: TagMaker, words: UnitTags | None = None) -> UnitTags:
    """Find the units of a text, or read them from the cache.

    The text is read again, since the token cache keeps neither case nor character offsets.
    """
    output, workers = tags_output(maker, tokens, words), 1 if maker.has_a_model else None
    tokens.reading.write(tokens.text, [output], maker.annotations, workers)
    return UnitTags(tokens.reading.folders(output), tokens, output.cache_key)


def tags_output(
    maker: TagMaker, tokens: Tokens | None = None, words: UnitTags | None = None
) -> Output:
    """Describe the tags for a pass to write. Without `tokens`, it is the tokens' own pass."""

    @contextmanager
    def writer(find: Find, folder: Path, number: int, _: object) -> Iterator[Add]:
        def add(chunks: list[Chunk], encodings: list[Encoding]) -> None:
            texts, _, spans, _ = zip(*chunks, strict=True)
            start = (tokens.ids.starts[number] if tokens else 0) + table.length
            tags, covered = _found(find, Encoded.of(texts, encodings, spans), tokens, words, start)
            table.append(tags=tags)
            coverages.append(covered)

        coverages = list[Coverage]()
        with write_table(folder, tags="uint8") as table:
            yield add
        write_json(folder / "coverage.json", astuple(sum(coverages, Coverage())))

    cache_key = [maker.what, maker.cache_key, words and words.cache_key]
    return Output(
        "tags", f"Finding the {maker.what} in", cache_key, lambda: partial(writer, maker.load())
    )


def mined_tags(
    tokens: Tokens, words: UnitTags, what: str, mined: object, load: Callable[[], Collocations]
) -> UnitTags:
    """Tag the mined n-grams. They are found by their tokens, so the text is not read again."""

    def build(listed: Collocations, part: int, folder: Path) -> None:
        coverage = Coverage()
        with write_table(folder, tags="uint8") as table:
            for block in words.by_chunk(*tokens.ids.starts[part : part + 2]):
                table.append(tags=(tags := listed.tags(block)))
                coverage += Coverage.of(None, tags, block.tags)
        write_json(folder / "coverage.json", astuple(coverage))

    parts, text = tokens.reading.parts, tokens.text
    folders = [entry_folder("tags", [each.name, what, mined]) for each in words.tags.folders]
    if lacking := [number for number, folder in enumerate(folders) if not is_ready(folder)]:
        listed, build_jobs = load(), []
        for n in lacking:
            write = partial(
                build_entry, folders[n], partial(build, listed, n), parts[n].source.location
            )
            build_jobs.append(Build(parts[n].name, parts[n].size, write))
        run_builds(f"Finding the {what} in {text.name}", build_jobs, text.settings.workers)
    return UnitTags(folders, tokens, mined)


def _found(
    find: Find, encoded: Encoded, tokens: Tokens | None, words: UnitTags | None, start: int
) -> tuple[Tags, Coverage]:
    span, nothing = (start, start + len(encoded.ids)), np.zeros(0, np.uint8)
    if not len(encoded.ids):
        return nothing, Coverage()
    if tokens:
        _require_aligned(tokens, np.array_equal(encoded.ids, tokens.ids.load(*span)))
    word_tags = words.tags.load(*span) if words else nothing
    tags = find(encoded, word_tags)
    return tags, Coverage.of(encoded, tags, word_tags)


def _require_aligned(tokens: Tokens, aligned: bool) -> None:
    require(
        aligned,
        f"{tokens.text.name} gave other tokens when it was read again, as it can where a span of "
        "masking.annotations ends inside a word of a very long record. Divide such records.",
    )
