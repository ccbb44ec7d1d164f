"""The law of span lengths."""

import numpy as np

from pretrain.arrays import Ints
from pretrain.masking.strategy import Strategy
from pretrain.seeding import Keys, uniform

# (document length, longest span) under the short-text rules: up to 3 units, and up to 6.
SHORT_TEXT_RULES = ((3, 1), (6, 2))


def draw_spans(keys: Keys, document_lengths: Ints, strategy: Strategy) -> Ints:
    """The length, in units, of the span that would open at each key."""
    thresholds = np.cumsum(strategy.span_odds)[:-1]
    spans: Ints = 1 + np.searchsorted(thresholds, uniform(keys, "span length"), side="right")
    if strategy.short_text_rules:
        for length, longest in SHORT_TEXT_RULES:
            spans[(document_lengths <= length) & (spans > longest)] = longest
    return spans
