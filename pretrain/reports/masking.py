"""The masking report: what a strategy is set to do, what it did to real rows, and examples."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pretrain.arrays import IGNORED, Ints, runs
from pretrain.boundaries.sources import PLURALS
from pretrain.data.dataset import MaskedRows
from pretrain.masking.corruption import Treatment
from pretrain.masking.documents import Documents
from pretrain.masking.masker import Masked
from pretrain.masking.strategy import Strategy

_MEASURED_ROWS, _MEASURED_POSITIONS = 2000, 256_000
_ROUNDED = {
    "nearest": ", rounded in each document",
    "up": ", rounded up in each document",
    "stochastic": "",
}
TREATMENT_NAMES = {
    Treatment.MASK: "mask",
    Treatment.SIMILAR: "similar",
    Treatment.RANDOM: "random",
    Treatment.KEPT: "kept",
}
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
        """Measure masked documents. Spans that touch count as one run of targets."""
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


class CorruptionShare(NamedTuple):
    name: str
    measured: float
    configured: float


@dataclass(frozen=True)
class MaskingReport:
    name: str
    strategy: Strategy  # as in force at one moment of a run
    statistics: MaskingStatistics
    coverage: dict[str, str]
    documents: Documents  # of the rows that are shown
    masked: Masked

    @property
    def description(self) -> str:
        strategy = self.strategy
        kinds = [PLURALS[kind] for kind in strategy.unit_kinds[1:]]
        if strategy.plain_words:
            kinds.append("words" if strategy.unit_kinds else "tokens")
        what = ", ".join(kinds[:-1]) + (" and " if len(kinds) > 1 else "") + kinds[-1]
        how = "up to a budget" if strategy.sampler.has_budget else "by Bernoulli draws"
        if strategy.has_own_rule:
            how = f"as {strategy.selection} chooses"
        elif strategy.sampler.one_run:
            what = "one fragment of tokens"
        elif (longest := len(strategy.span_weights)) > 1:
            what = strategy.sampler.spans_of.format(units=what)
            what = f"spans of 1-{longest} {what} (mean {strategy.mean_span:.2f} as drawn)"
        when = f"{strategy.copies} masks a row" if strategy.copies else "new masks each epoch"
        return f"{what}, {how}; one treatment for each {strategy.corruption_per}; {when}"

    @property
    def configured_rate(self) -> str:
        strategy = self.strategy
        if strategy.has_own_rule:
            return f"{strategy.rate or strategy.start_probability:.1%}, which the rule may ignore"
        if (chance := strategy.start_probability) is not None:
            span = strategy.mean_span
            rate = chance * span / (1 + chance * (span + strategy.gap - 1))
            return f"{rate:.1%} of long text, from a start probability of {chance:g}"
        of_what = " of the units" if strategy.rate_of == "units" else ""
        if not strategy.plain_words:
            of_what = " of the " + " and ".join(PLURALS[kind] for kind in strategy.unit_kinds[1:])
        cap = f", at most {strategy.max_targets} a document" if strategy.max_targets else ""
        rounded = _ROUNDED[strategy.rounding] if strategy.sampler.has_budget else ""
        return f"{strategy.rate:.1%}{of_what}{rounded}{cap}"

    @property
    def corruption(self) -> list[CorruptionShare]:
        strategy = self.strategy
        shares = [strategy.mask_share, strategy.similar_share, strategy.random_share]
        configured = dict(zip(TREATMENT_NAMES, [*shares, max(0, 1 - sum(shares))], strict=True))
        return [
            CorruptionShare(TREATMENT_NAMES[treatment], measured, configured[treatment])
            for treatment, measured in self.statistics.treatments.items()
            if measured or configured[treatment] > 1e-9
        ]

    @property
    def summary(self) -> dict[str, object]:
        measured = self.statistics
        shares = {share.name: float(share.measured) for share in self.corruption}
        numbers = {"tokens": measured.tokens, "rate": measured.rate, "mean_run": measured.mean_run}
        return {**numbers, "corruption": shares}

    @property
    def mean_run(self) -> str:
        words = self.statistics.mean_run_words
        return f"{self.statistics.mean_run:.2f} tokens" + (f", {words:.2f} words" if words else "")


def masking_reports(
    name: str, rows: MaskedRows, coverage: dict[str, str], shown: Ints
) -> list[MaskingReport]:
    """Return a report for each stage of the strategy, measured from the first shown row on."""
    strategy = rows.masker.strategy
    onwards = shown[0] + np.arange(
        min(_MEASURED_ROWS, _MEASURED_POSITIONS // rows.packed.row_length)
    )
    measured, documents = rows.examples(onwards).documents, rows.examples(shown).documents
    return [
        MaskingReport(
            name + label,
            strategy.at(progress),
            MaskingStatistics.of(measured, rows.masker(measured, progress)),
            coverage,
            documents,
            rows.masker(documents, progress),
        )
        for label, progress in _moments(strategy).items()
    ]


def _moments(strategy: Strategy) -> dict[str, float]:
    if (count := len(strategy.stages)) > 1:
        return {f", stage {stage + 1}": (stage + 0.5) / count for stage in range(count)}
    return {", first step": 0.0, ", last step": 1.0} if strategy.scheduled else {"": 0.0}
