"""The one masker: units, a selection among them, then the corruption of their tokens."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from pretrain.arrays import IGNORED, Ints
from pretrain.masking.corruption import corrupt, draw_treatments
from pretrain.masking.documents import Documents, Tags, Vocabulary
from pretrain.masking.own_rule import select_by_own_rule
from pretrain.masking.replacements import Replacements
from pretrain.masking.strategy import Strategy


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
        """Mask the documents. `progress` runs from 0 at a run's first step to 1 at its last."""
        strategy = self.strategy.at(progress)
        if strategy.has_own_rule:
            targets = select_by_own_rule(documents, strategy, self.vocabulary)
        else:
            targets = resolve_name(strategy.sampler.function)(documents, strategy)
        treatments = draw_treatments(documents, targets, strategy)
        shown = corrupt(documents, treatments, strategy, self.vocabulary, self.replacements)
        return Masked(shown, np.where(targets, documents.tokens, IGNORED), treatments)
