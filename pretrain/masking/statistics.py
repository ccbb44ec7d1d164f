"""What a masking did, as measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pretrain.arrays import IGNORED, runs
from pretrain.masking.corruption import Treatment
from pretrain.masking.documents import Documents
from pretrain.masking.masker import Masked

LONGEST_RUN_SHOWN = 10


@dataclass(frozen=True)
class MaskingStatistics:
    tokens: int
    rate: float
    run_shares: list[float]  # of runs of 1, 2, ... tokens; the last includes all longer ones
    mean_run: float  # in tokens
    mean_run_words: float | None
    treatments: dict[Treatment, float]  # shares of the targets

    @classmethod
    def of(cls, documents: Documents, masked: Masked) -> Self:
        """A run is a stretch of targets, so spans that touch count as one."""
        targets = masked.labels != IGNORED
        starts, sizes = runs(np.diff(targets, prepend=False) | (documents.positions == 0))
        lengths = sizes[targets[starts]]
        run_count, target_count = max(1, len(lengths)), max(1, int(targets.sum()))
        histogram = np.bincount(
            np.minimum(lengths, LONGEST_RUN_SHOWN), minlength=LONGEST_RUN_SHOWN + 1
        )
        words = None
        if "word" in documents.tags:
            words = float(documents.unit_starts(("word",))[targets].sum() / run_count)
        counts = np.bincount(masked.treatments, minlength=len(Treatment))
        return cls(
            tokens=len(targets),
            rate=float(targets.mean()),
            run_shares=(histogram[1:] / run_count).tolist(),
            mean_run=float(lengths.sum() / run_count),
            mean_run_words=words,
            treatments={each: counts[each] / target_count for each in list(Treatment)[1:]},
        )
