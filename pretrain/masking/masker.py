"""The one masker: a selection of targets, then their corruption."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pretrain.masking.budget import select_by_budget
from pretrain.masking.corruption import corrupt
from pretrain.masking.documents import Documents, Flags, Ints
from pretrain.masking.strategy import Strategy
from pretrain.masking.vocabulary import Vocabulary
from pretrain.masking.walk import select_by_walk

IGNORED = -100


class Masked(NamedTuple):
    input_ids: Ints
    labels: Ints  # the original id at a target, and IGNORED elsewhere


@dataclass(frozen=True)
class DocumentMasker:
    strategy: Strategy
    vocabulary: Vocabulary

    def __call__(self, documents: Documents) -> Masked:
        targets = self._select(documents)
        return Masked(
            input_ids=corrupt(documents, targets, self.strategy, self.vocabulary),
            labels=np.where(targets, documents.tokens, IGNORED),
        )

    def _select(self, documents: Documents) -> Flags:
        if self.strategy.selection == "walk":
            return select_by_walk(documents, self.strategy)
        assert self.strategy.rate is not None
        return select_by_budget(documents, self.strategy.rate)
