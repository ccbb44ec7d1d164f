"""Choosing the documents to hold out of a corpus, each together with its copies."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pretrain.arrays import Ints
from pretrain.cache.entries import cached
from pretrain.corpus.documents import DocumentList
from pretrain.corpus.tokens import Tokens
from pretrain.seeding import Keys, key, permute

MOST_HELD_OUT_TOKENS = 100_000
_FEWEST_DOCUMENTS = 16
_SPARE = 3  # times as much is drawn as is needed, since some documents are passed over
_SIEVE = (1 << 22) - 1


def held_out_ends(tokens: Tokens, share: float, with_copies: bool = True) -> Ints:
    """Choose random documents to hold out, or the ends of those that would outweigh the rest.

    Each row is a document's index, and the start and stop of what is held out.
    The choice depends on neither the seed nor the row length, so runs are scored on the same text.
    """
    budget = min(math.ceil(share * tokens.counts.sum()), MOST_HELD_OUT_TOKENS)
    # A small budget would otherwise be shredded into ends too short to have any context.
    parts = min(tokens.document_count, _FEWEST_DOCUMENTS)
    longest = max(math.ceil(budget / parts), min(budget, 512))

    def build(folder: Path) -> None:
        documents = tokens.documents
        chosen = with_copies and _with_copies(documents, budget, longest)
        indices = sorted(chosen or _drawn(documents, budget, longest))
        spans = [(index, *documents.span(index)) for index in indices]
        np.save(folder / "ends.npy", [(n, max(a, b - longest), b) for n, a, b in spans])

    cache_key = [tokens.key, tokens.selection, budget, with_copies]
    ends: Ints = np.load(cached("held-out", cache_key, build, tokens.text.location) / "ends.npy")
    return ends


def _drawn(documents: DocumentList, budget: int, longest: int) -> dict[int, int]:
    """Draw documents until they fill the budget. Return the tokens that each would give."""
    count, sizes = len(documents), {}
    for index in permute(np.arange(min(count, budget)), count, key("held out")).tolist():
        start, stop = documents.span(index)
        sizes[index] = min(stop - start, longest)
        if (budget := budget - sizes[index]) <= 0:
            break
    return sizes


def _with_copies(documents: DocumentList, budget: int, longest: int) -> list[int]:
    """Choose sets of equal documents. Choose none if the text is one document, however repeated."""
    drawn = _drawn(documents, _SPARE * budget, longest)
    sizes = {int(documents.hashes(n, n + 1)[0]): size for n, size in drawn.items()}
    copies = defaultdict[int, int](int)
    for _, hashes in _matching(documents, list(sizes)):
        for each, count in zip(*np.unique(hashes, return_counts=True), strict=True):
            copies[int(each)] += int(count)
    if len(documents) in copies.values():
        return []
    costs = {each: size * copies[each] for each, size in sizes.items()}
    # A document that is repeated so often as to outweigh the rest stays in the training text.
    usable = [each for each, cost in costs.items() if cost <= max(longest, budget / 4)]
    chosen = []
    for each in usable or [min(costs, key=costs.__getitem__)]:
        chosen.append(each)
        if (budget := budget - costs[each]) <= 0:
            break
    return [index for indices, _ in _matching(documents, chosen) for index in indices.tolist()]


def _matching(documents: DocumentList, wanted: list[int]) -> Iterator[tuple[Ints, Keys]]:
    """Yield, block by block, the indices and hashes of the documents that have these hashes."""
    keys = np.array(wanted, np.uint64)
    sieve = np.zeros(_SIEVE + 1, bool)
    sieve[keys & _SIEVE] = True
    for first, stop in documents.blocks():
        hashes = documents.hashes(first, stop)
        places = np.flatnonzero(sieve[hashes & _SIEVE])
        places = places[np.isin(hashes[places], keys)]
        yield first + places, hashes[places]
