"""A strategy's sources for the Python API, which gets token ids and no text."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pretrain.arrays import Ints
from pretrain.boundaries.coverage import account_of_spans, account_of_words
from pretrain.boundaries.segmentation import Segmenter
from pretrain.boundaries.sources import PLURALS, BoundarySources
from pretrain.boundaries.tags import Coverage, Find
from pretrain.config.data import DataSettings
from pretrain.corpus.text import Text
from pretrain.corpus.tokens import Tokens, tokenise
from pretrain.errors import require
from pretrain.masking.documents import Tags
from pretrain.masking.replacements import Replacements
from pretrain.masking.strategy import Strategy
from pretrain.tokenization.decoder import TokenDecoder

_TOKENS_BEFORE_A_VERDICT = 20_000

logger = logging.getLogger(__name__)


@dataclass
class UnitFinder:
    """Finds the units of each batch, and says once if they turn out to cover too little."""

    strategy: Strategy
    token_decoder: TokenDecoder
    segmenter: Segmenter
    finders: dict[str, Find]
    origins: dict[str, str]
    _seen: dict[str, Coverage] = field(default_factory=dict)

    def __call__(self, ids: Ints, lengths: Ints) -> dict[str, Tags]:
        encoded = self.token_decoder.encoded(ids, lengths)
        words = self.segmenter(encoded)
        unit_tags = {"word": words} | {
            kind: find(encoded, words) for kind, find in self.finders.items()
        }
        for kind, tags in unit_tags.items():
            if (seen := self._seen.get(kind, Coverage())).tokens < _TOKENS_BEFORE_A_VERDICT:
                seen += Coverage.of(encoded, tags, words[: 0 if kind == "word" else None])
                self._seen[kind] = seen
                if seen.tokens >= _TOKENS_BEFORE_A_VERDICT:
                    logger.info("%s: %s", PLURALS[kind], self._account(kind, seen))
        return unit_tags

    def _account(self, kind: str, seen: Coverage) -> str:
        if kind == "word":
            return account_of_words(seen, "the first batches")
        return account_of_spans(self.strategy, kind, self.origins[kind], seen, "the first batches")


def sources_for(
    strategy: Strategy, tokenizer: Any, corpus: str | os.PathLike[str] | Sequence[str] | None
) -> tuple[UnitFinder | None, Replacements]:
    require(
        strategy.annotations is None,
        "annotations are read from JSONL by the command line. Here, pass span_ids with the rows.",
    )

    @cache
    def tokens() -> Tokens:
        require(
            corpus is not None,
            "This strategy mines its phrases or similar words from text. Pass corpus=PATH, or "
            "name a file with lexicon= or synonyms=.",
        )
        paths = [corpus] if isinstance(corpus, str | os.PathLike) else list(corpus or ())
        return tokenise(Text.find("corpus", list(map(str, paths)), DataSettings()), tokenizer)

    boundaries = BoundarySources(strategy, tokenizer, tokens)
    if corpus is None:
        replacements = Replacements(
            thesaurus=boundaries.thesaurus() if strategy.similar_share else None
        )
    else:
        replacements = boundaries.replacements()
    if not strategy.unit_kinds:
        return None, replacements
    kinds = strategy.unit_kinds[1:]
    finder = UnitFinder(
        strategy,
        boundaries.token_decoder,
        boundaries.segmenter,
        {kind: boundaries.finder(kind) for kind in kinds},
        {kind: boundaries.origin(kind) for kind in kinds},
    )
    return finder, replacements
