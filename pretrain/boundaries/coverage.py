"""A strategy made ready for one text, with an account of how much of the text its sources cover."""

import logging
from dataclasses import dataclass

import numpy as np

from pretrain.boundaries.sources import PLURALS, BoundarySources
from pretrain.boundaries.tags import Coverage, UnitTags
from pretrain.cache.tables import Column
from pretrain.corpus.tokens import Tokens
from pretrain.errors import require
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.replacements import NONE, Thesaurus
from pretrain.masking.strategy import Strategy

_NOTABLE_SHARE = 0.01
_FEW_SIMILAR_WORDS = 0.25
_FIXES = {
    "phrase": "a larger data.train (or data.mine_from) or a masking.lexicon",
    "collocation": "a larger data.train (or data.mine_from) or a masking.lexicon",
    "entity": "a masking.tagger, masking.annotations or masking.lexicon",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskingPlan:
    masker: DocumentMasker
    unit_tags: dict[str, Column]
    coverage: dict[str, str]  # a sentence for each source
    fingerprints: dict[str, str | None]  # what must be unchanged for a run to resume


def plan_masking(
    boundaries: BoundarySources, vocabulary: Vocabulary, tokens: Tokens, training: bool
) -> MaskingPlan:
    """Make a strategy's masker for a text. In `training`, a useless named source is refused."""
    strategy, text = boundaries.strategy, tokens.text.name
    unit_tags = {kind: boundaries.tags_of(kind, tokens) for kind in strategy.unit_kinds}
    replacements = boundaries.replacements()
    coverage = {}
    for kind, column in unit_tags.items():
        if kind == "word":
            coverage["Words"] = account_of_words(column.coverage, text)
            continue
        plural, origin = PLURALS[kind], boundaries.origin(kind)
        needed = boundaries.sources(kind)[0].named or not strategy.plain_words
        require(
            column.coverage.inside or not (training and needed),
            f"No {plural} from {origin} were found in {text}. Check that it suits this text, or "
            f"give {_FIXES[kind]} that does.",
        )
        coverage[plural.capitalize()] = account_of_spans(
            strategy, kind, origin, column.coverage, text
        )
    if replacements.thesaurus:
        coverage["Similar words"] = _similar(
            boundaries, replacements.thesaurus, unit_tags["word"], training
        )
    return MaskingPlan(
        DocumentMasker(strategy, vocabulary, replacements),
        {kind: column.tags for kind, column in unit_tags.items()},
        coverage,
        {f"masking.{source}": digest for source, digest in boundaries.digests.items()},
    )


def account_of_words(coverage: Coverage, text: str) -> str:
    if coverage.unspaced > _NOTABLE_SHARE * coverage.tokens:
        logger.warning(
            "%.0f%% of the tokens in %s are in Japanese, Thai or another script whose words cannot "
            "be found here: only Chinese is segmented. What lies between spaces and punctuation "
            "is taken for one word. Put spaces between the words, or mask tokens.",
            100 * coverage.unspaced / coverage.tokens,
            text,
        )
    elif not coverage.grouped:
        logger.warning("Every word in %s is one token, so masking words is masking tokens.", text)
    return f"{coverage.grouped / coverage.tokens:.1%} of the tokens are in words of several tokens"


def account_of_spans(
    strategy: Strategy, kind: str, origin: str, coverage: Coverage, text: str
) -> str:
    plural, share = PLURALS[kind], coverage.grouped / coverage.tokens
    if share < _NOTABLE_SHARE and strategy.plain_words:
        logger.warning(
            "%s of several words cover only %.1f%% of %s, so this is all but whole-word masking. "
            "Give %s.",
            plural.capitalize(),
            100 * share,
            text,
            _FIXES[kind],
        )
    return (
        f"{coverage.inside / coverage.tokens:.1%} of the tokens ({share:.1%} in {plural} of "
        f"several words), from {origin}"
    )


def _similar(
    boundaries: BoundarySources, thesaurus: Thesaurus, words: UnitTags, training: bool
) -> str:
    hashes, origin = words.sample().words.hashes, boundaries.similarity_origin
    share = np.mean(thesaurus.draw(hashes, np.zeros(len(hashes))) != NONE)
    require(
        share
        or not (training and (boundaries.strategy.synonyms or boundaries.strategy.embeddings)),
        f"{origin} gives no word of the text a similar word of as many tokens. Check that it is in "
        "the text's language.",
    )
    if share < _FEW_SIMILAR_WORDS:
        logger.warning(
            "Only %.1f%% of the words have a similar word, so most become random words. Give a "
            "larger data.train, or masking.synonyms or masking.embeddings that cover more.",
            100 * share,
        )
    return f"{share:.1%} of the words have one, from {origin}; the others become random words"
