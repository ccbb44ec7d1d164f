"""Setting part of the training text aside, when no validation text is given."""

import math
from collections.abc import Iterator

import numpy as np

from pretrain.arrays import Span
from pretrain.data.tokens import Tokens
from pretrain.seeding import key, permute

MOST_HELD_OUT_TOKENS = 100_000
_FEWEST_DOCUMENTS = 16


def held_out_spans(tokens: Tokens, share: float) -> list[Span]:
    """Whole documents chosen at random, or the ends of those that would outweigh the rest.

    The choice depends on neither the seed nor the row length, so runs are scored on the same text.
    """
    budget = min(math.ceil(share * tokens.counts.sum()), MOST_HELD_OUT_TOKENS)
    count = tokens.document_count
    # A small budget would otherwise be shredded into ends too short to have any context.
    longest = max(math.ceil(budget / min(count, _FEWEST_DOCUMENTS)), min(budget, 512))
    spans = []
    for index in permute(np.arange(min(count, budget)), count, key("held out")).tolist():
        start, stop = tokens.document(index)
        start = max(start, stop - longest)
        spans.append((start, stop))
        budget -= stop - start
        if budget <= 0:
            break
    return sorted(spans)


def remaining_spans(tokens: Tokens, held_out: list[Span]) -> Iterator[Span]:
    cuts = {stop: start for start, stop in held_out}
    for start, stop in tokens.documents():
        if (end := cuts.get(stop, stop)) > start:
            yield start, end
