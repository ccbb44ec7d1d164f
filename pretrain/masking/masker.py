"""The one masker: units, a selection among them, then the corruption of their tokens."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pretrain.arrays import IGNORED, Flags, Ints, ranges
from pretrain.masking.budget import select_by_budget, select_by_cover
from pretrain.masking.corruption import corrupt, draw_treatments
from pretrain.masking.documents import Documents, Tags
from pretrain.masking.replacements import Replacements
from pretrain.masking.strategy import Strategy
from pretrain.masking.stretches import select_by_sweep, select_fragment
from pretrain.masking.units import Units
from pretrain.masking.vocabulary import Vocabulary
from pretrain.masking.walk import select_by_walk


class Masked(NamedTuple):
    input_ids: Ints
    labels: Ints  # the original id at a target, and IGNORED elsewhere
    treatments: Tags  # of each token


@dataclass(frozen=True)
class DocumentMasker:
    strategy: Strategy
    vocabulary: Vocabulary
    replacements: Replacements = field(default_factory=Replacements)

    def __call__(self, documents: Documents, progress: float = 0.0) -> Masked:
        """`progress` runs from 0 at a run's first step to 1 at its last."""
        strategy = self.strategy.at(progress)
        targets = _select(documents, strategy)
        treatments = draw_treatments(documents, targets, strategy)
        shown = corrupt(documents, treatments, strategy, self.vocabulary, self.replacements)
        return Masked(shown, np.where(targets, documents.tokens, IGNORED), treatments)


def _select(documents: Documents, strategy: Strategy) -> Flags:
    if strategy.selection == "fragment":
        return select_fragment(documents, strategy)
    if strategy.selection == "sweep":
        return select_by_sweep(documents, strategy)
    units = Units.of(documents, strategy)
    if strategy.selection == "cover":
        return select_by_cover(documents, units, strategy)
    if strategy.selection == "walk":
        chosen = select_by_walk(units.sequence, strategy)
    else:
        chosen = select_by_budget(units, strategy)
    if not strategy.layers:
        return chosen
    targets = np.zeros(len(documents.tokens), dtype=bool)
    targets[ranges(units.starts[chosen], units.sizes[chosen])] = True
    return targets
