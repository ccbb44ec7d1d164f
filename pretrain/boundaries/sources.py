"""Boundary sources: where a strategy's units and similar words come from."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pretrain.boundaries import similarity
from pretrain.boundaries.collocations import (
    COLLOCATION_COUNT,
    PHRASE_COUNT,
    Collocations,
    mine_collocations,
    mine_phrases,
)
from pretrain.boundaries.lexicon import Lexicon
from pretrain.boundaries.mining import count_and_score
from pretrain.boundaries.names import NameFinder
from pretrain.boundaries.segmentation import Segmenter
from pretrain.boundaries.tags import Find, TagMaker, UnitTags, cached_tags, mined_tags
from pretrain.cache.entries import cached, entry_folder, is_ready
from pretrain.cache.fingerprints import FileVersion, unchanged
from pretrain.corpus.tokens import Tokens
from pretrain.masking.documents import Tags
from pretrain.masking.replacements import Replacements, Thesaurus, Words
from pretrain.masking.strategy import FILE_SOURCES, Strategy
from pretrain.model.version import ModelVersion
from pretrain.readers.word_lists import list_file, read_dictionary, read_lexicon, read_synonyms
from pretrain.tokenization.backend import serialised
from pretrain.tokenization.characters import kind_table
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.tokenization.encoded import Encoded, tags_of_characters

T = TypeVar("T")

PLURALS = {
    "word": "words",
    "phrase": "phrases",
    "entity": "entities",
    "collocation": "collocations",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoundarySource:
    origin: str  # for people to read
    cache_key: object  # for the cache
    load: Callable[[], Find]
    named: bool = True  # by the user


def check_files(strategy: Strategy) -> dict[str, Path]:
    """Return the files that the strategy reads, which must exist."""
    return {
        source: list_file(f"masking.{source}", name)
        for source in FILE_SOURCES
        if (name := getattr(strategy, source)) is not None and strategy.uses(source)
    }


class BoundarySources:
    def __init__(
        self, strategy: Strategy, tokenizer: Any, corpus: Callable[[], Tokens] | None
    ) -> None:
        # `corpus` is called only when something has to be mined from it.
        self.strategy, self._given = strategy, corpus
        self.token_decoder = TokenDecoder(tokenizer)
        self._files = {source: FileVersion(path) for source, path in check_files(strategy).items()}
        self.digests = {source: file.digest for source, file in self._files.items()}
        self._unit_tags: dict[tuple[str, str], UnitTags] = {}

    def _corpus(self) -> Tokens:
        assert self._given
        return self._given()

    def _read(self, source: str, reader: Callable[[Path], T]) -> T:
        with unchanged([self._files[source]]):
            return reader(self._files[source].path)

    @cached_property
    def segmenter(self) -> Segmenter:
        entries = self._read("dictionary", read_dictionary) if "dictionary" in self._files else ()
        return Segmenter(self.token_decoder, entries)

    @property
    def words(self) -> TagMaker:
        cache_key = [version("rjieba"), self.digests.get("dictionary")]
        return TagMaker("words", cache_key, self._word_finder)

    def tags_of(self, kind: str, tokens: Tokens) -> UnitTags:
        if (kind, tokens.key) not in self._unit_tags:
            self._unit_tags[kind, tokens.key] = self._find_tags(kind, tokens)
        return self._unit_tags[kind, tokens.key]

    def _find_tags(self, kind: str, tokens: Tokens) -> UnitTags:
        if kind == "word":
            return cached_tags(tokens, self.words)
        strategy, words, sources = self.strategy, self.tags_of("word", tokens), self.sources(kind)
        cache_key = [source.cache_key for source in sources]
        if kind != "entity" and not sources[0].named:
            return mined_tags(tokens, words, PLURALS[kind], cache_key, lambda: self._mined(kind))
        maker = TagMaker(
            PLURALS[kind],
            cache_key,
            lambda: self.finder(kind),
            strategy.annotations if strategy.kind_from("annotations") == kind else None,
            has_a_model=bool(strategy.tagger) and strategy.kind_from("tagger") == kind,
        )
        return cached_tags(tokens, maker, words)

    def finder(self, kind: str) -> Find:
        return partial(_united, [source.load() for source in self.sources(kind)])

    def origin(self, kind: str) -> str:
        return " and ".join(source.origin for source in self.sources(kind))

    def sources(self, kind: str) -> list[BoundarySource]:
        """Return the sources that the user named for this kind of unit, or else its default."""
        strategy, sources = self.strategy, []
        if "lexicon" in self._files and strategy.kind_from("lexicon") == kind:
            file, phrases = self._files["lexicon"], partial(self._read, "lexicon", read_lexicon)
            sources.append(BoundarySource(str(file.path), file.digest, lambda: Lexicon(phrases())))
        if (field := strategy.annotations) and strategy.kind_from("annotations") == kind:
            sources.append(
                BoundarySource(f"the records' field {field}", [field], lambda: _annotated)
            )
        if (name := strategy.tagger) and strategy.kind_from("tagger") == kind:
            model = ModelVersion(name)
            load = partial(_tagger, name, model)
            sources.append(BoundarySource(name, [model.identity, model.fingerprint], load))
        if sources:
            return sources
        if kind == "entity":
            origin = "capitalised runs and the Chinese segmenter's name tags"
            return [
                BoundarySource(origin, "names", lambda: NameFinder(self.segmenter), named=False)
            ]
        origin = f"n-grams mined from {self._corpus().text.name}"
        return [BoundarySource(origin, self._words.key, lambda: self._mined(kind), named=False)]

    @property
    def similarity_origin(self) -> str:
        named = self.strategy.synonyms or self.strategy.embeddings
        return named or f"shared contexts in {self._corpus().text.name}"

    def replacements(self) -> Replacements:
        strategy = self.strategy
        return Replacements(
            token_counts=self._corpus().counts if strategy.random_from == "frequency" else None,
            words=self._frequent_words if strategy.random_from == "words" else None,
            thesaurus=self.thesaurus() if strategy.similar_share else None,
        )

    def thesaurus(self) -> Thesaurus:
        model = ModelVersion(self.strategy.embeddings) if self.strategy.embeddings else None
        if "synonyms" in self._files:
            cache_key: object = [
                self.digests["synonyms"],
                serialised(self.token_decoder.backend_tokenizer),
            ]
        else:
            cache_key = [self._words.key, model and [model.identity, model.fingerprint]]

        def build() -> list[NDArray[Any]]:
            logger.info("Finding similar words from %s", self.similarity_origin)
            with unchanged(model.files if model else []):
                made = self._build_thesaurus()
            return [made.words.tokens, made.words.sizes, made.counts, made.neighbours]

        tokens, sizes, counts, neighbours = _cached_arrays(
            "thesauri", cache_key, build, self.similarity_origin
        )
        return Thesaurus(Words(tokens, sizes), counts, neighbours)

    def _build_thesaurus(self) -> Thesaurus:
        if "synonyms" in self._files:
            return similarity.from_synonyms(
                self._read("synonyms", read_synonyms), self.token_decoder
            )
        words = self._frequent_words
        texts = [self.token_decoder.text(ids) for ids in np.split(words.tokens, words.starts)[1:]]
        if self.strategy.embeddings:
            from pretrain.boundaries.embeddings import word_vectors

            vectors = word_vectors(self.strategy.embeddings, texts)
        else:
            vectors = similarity.context_vectors(self._words.blocks, words)
        return similarity.nearest_neighbours(words, vectors, texts)

    def _word_finder(self) -> Find:
        segmenter = self.segmenter
        kind_table()  # once, before workers are forked
        return lambda encoded, _: segmenter(encoded)

    @cached_property
    def _words(self) -> UnitTags:
        return self.tags_of("word", self._corpus())

    @cached_property
    def _frequent_words(self) -> Words:
        def build() -> list[NDArray[Any]]:
            words = similarity.frequent_words(self._words.blocks, self.token_decoder.unknown_id)
            return [words.tokens, words.sizes]

        return Words(
            *_cached_arrays("frequent-words", self._words.key, build, self._words.text.location)
        )

    def _mined(self, kind: str) -> Collocations:
        words = self._words
        least = PHRASE_COUNT if kind == "phrase" else COLLOCATION_COUNT
        cache_key, scored = [words.key, kind], None
        # Before the list's lock is taken, so that all ranks share the counting.
        if not is_ready(entry_folder("mined", cache_key)):
            scored = count_and_score(words, least)

        def build() -> list[NDArray[Any]]:
            logger.info("Mining %s from %s", PLURALS[kind], words.text.name)
            found = scored or count_and_score(words, least)
            if kind == "phrase":
                return [mine_phrases(found).hashes]
            return [mine_collocations(found, words.sample()).hashes]

        (hashes,) = _cached_arrays("mined", cache_key, build, words.text.location)
        return Collocations(hashes)


def _cached_arrays(
    kind: str, cache_key: object, build: Callable[[], list[NDArray[Any]]], source: str
) -> list[NDArray[Any]]:
    folder = cached(
        kind, cache_key, lambda folder: np.savez(folder / "arrays.npz", *build()), source
    )
    with np.load(folder / "arrays.npz") as arrays:
        return list(arrays.values())


def _tagger(name: str, model: ModelVersion) -> Find:
    from pretrain.boundaries.tagger import Tagger  # only now: it imports torch

    with unchanged(model.files):
        return Tagger(name)


def _annotated(encoded: Encoded, words: Tags) -> Tags:
    return tags_of_characters(encoded, encoded.annotations)


def _united(finders: list[Find], encoded: Encoded, words: Tags) -> Tags:
    tags: Tags = np.bitwise_or.reduce([find(encoded, words) for find in finders])
    return tags
