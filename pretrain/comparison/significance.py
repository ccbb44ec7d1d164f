"""What a comparison's scores show, and what they do not. `docs/compare.md` gives the method."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats
from statsmodels.stats.multitest import multipletests

from pretrain.comparison.measures import Measure, Score

LEVEL, POWER = 0.05, 0.8
NO_CLEAR_DIFFERENCE, TOO_FEW_SEEDS = "no clear difference", "too few seeds"
MOST_SEEDS = 100
_ERRATIC_LEVEL = 0.01


class Variance(NamedTuple):
    value: float
    freedom: float  # the degrees of freedom of this estimate


_NO_VARIANCE = Variance(0.0, 1.0)


@dataclass(frozen=True)
class Estimate:
    """A mean, or a difference of two, with the parts of its variance."""

    mean: float
    seeds: int
    of_seeds: tuple[Variance, ...] = ()  # none for one seed
    of_examples: Variance = _NO_VARIANCE  # which more seeds do not lower

    @cached_property
    def _total(self) -> Variance:
        """The total variance, with Satterthwaite's degrees of freedom."""
        parts = (*self.of_seeds, self.of_examples)
        total = sum(part.value for part in parts)
        return Variance(total, total**2 / sum(part.value**2 / part.freedom for part in parts))

    def _errors(self, tail: float) -> float:
        return float(stats.t.isf(tail, self._total.freedom)) * math.sqrt(self._total.value)

    @property
    def margin(self) -> float | None:
        """Half of the 95% interval."""
        return self._errors(LEVEL / 2) if self.of_seeds else None

    @property
    def p(self) -> float:
        """The p-value of the two-sided t-test that the interval belongs to."""
        total = self._total
        return 2 * float(stats.t.sf(abs(self.mean) / math.sqrt(total.value), total.freedom))

    def detectable(self, tests: int) -> float:
        """Return the true difference that would get a verdict four times in five."""
        return self._errors(LEVEL / 2 / tests) + self._errors(1 - POWER)

    def seeds_to_detect(self, gap: float, tests: int) -> int | None:
        counts = range(self.seeds + 1, MOST_SEEDS + 1)
        return next((n for n in counts if self._with_seeds(n).detectable(tests) <= gap), None)

    def is_beyond_seeds(self, gap: float, tests: int) -> bool:
        """Whether the validation examples alone would hide it."""
        examples_alone = replace(self, of_seeds=())
        return bool(self.of_examples.value) and examples_alone.detectable(tests) > gap

    def _with_seeds(self, count: int) -> Self:
        shrunk, grown = self.seeds / count, (count - 1) / (self.seeds - 1)
        parts = tuple(Variance(each.value * shrunk, each.freedom * grown) for each in self.of_seeds)
        return replace(self, seeds=count, of_seeds=parts)


@dataclass(frozen=True)
class Finding:
    """One entry on one measure."""

    score: Estimate
    difference: Estimate | None = None  # from the baseline
    adjusted_p: float | None = None
    verdict: str = "baseline"


class Ranking:
    """All entries on one measure. Its baseline is the first that has a score."""

    def __init__(self, results: list[dict[str, Any]], measure: Measure) -> None:
        self.measure = measure
        scores: dict[str, dict[int, Score]] = {result["experiment"]: {} for result in results}
        for result in results:
            if score := measure.of(result):
                scores[result["experiment"]][result["seed"]] = score
        self.scores = {name: own for name, own in scores.items() if own}
        apart = {r["experiment"] for r in results if r.get("control") or r.get("reference")}
        self.pretrained = [name for name in self.scores if name not in apart]

    @cached_property
    def findings(self) -> dict[str, Finding]:
        if not self.scores:
            return {}
        baseline, *others = self.scores
        found = {baseline: Finding(self.mean(baseline))}
        differences = {name: self.difference(name, baseline) for name in others}
        for name, difference in differences.items():
            found[name] = Finding(self.mean(name), difference, None, TOO_FEW_SEEDS)
        tested = {name: each.p for name, each in differences.items() if each.of_seeds}
        with np.errstate(divide="ignore"):  # at a p of 1
            adjusted = multipletests([*tested.values()], method="holm-sidak")[1] if tested else []
        for name, p in zip(tested, adjusted, strict=True):
            better = self.gain(differences[name]) > 0
            verdict = NO_CLEAR_DIFFERENCE if p >= LEVEL else "better" if better else "worse"
            found[name] = replace(found[name], adjusted_p=float(p), verdict=verdict)
        return found

    def gain(self, estimate: Estimate) -> float:
        return -estimate.mean if self.measure.is_loss else estimate.mean

    def mean(self, name: str) -> Estimate:
        """Return an entry's mean. Its interval covers the seeds, and not the choice of examples."""
        values = self._values(name)
        run = self._run_variance(name)
        parts = (Variance(run.value / len(values), run.freedom),) if run else ()
        return Estimate(fmean(values), len(values), parts)

    def difference(self, name: str, other: str) -> Estimate:
        ours, theirs = self.mean(name), self.mean(other)
        parts = ours.of_seeds + theirs.of_seeds if ours.of_seeds and theirs.of_seeds else ()
        if parts and {name, other} <= set(self._steady):
            # The pool must not lend these two a steadiness that their own runs lack.
            pooled, own = self._pooled(self._steady), self._pooled([name, other])
            assert pooled and own
            run = max(pooled.value, own.value)
            parts = (Variance(run / ours.seeds + run / theirs.seeds, pooled.freedom),)
        seeds = min(ours.seeds, theirs.seeds)
        return Estimate(ours.mean - theirs.mean, seeds, parts, self._example_variance(name, other))

    @cached_property
    def erratic(self) -> list[str]:
        """Entries whose runs differ far more than the others', by an F-test, the worst first."""
        own = {name: variance for name in self.pretrained if (variance := self._pooled([name]))}
        names = sorted(own, key=own.__getitem__, reverse=True)
        for count, name in enumerate(names[:-1]):
            rest = self._pooled(names[count + 1 :])
            assert rest
            p = stats.f.sf(own[name].value / rest.value, own[name].freedom, rest.freedom)
            if p * len(names) > _ERRATIC_LEVEL:
                return names[:count]
        return names[:-1]

    @property
    def _steady(self) -> list[str]:
        """The entries whose variance is pooled."""
        return [name for name in self.pretrained if name not in self.erratic]

    def _values(self, name: str) -> list[float]:
        return [score.value for score in self.scores[name].values()]

    def _pooled(self, names: list[str]) -> Variance | None:
        groups = [np.array(self._values(name)) for name in names]
        if not (freedom := sum(len(group) - 1 for group in groups)):
            return None
        squares = sum(float(np.square(group - group.mean()).sum()) for group in groups)
        # A few scores can lie close by chance. How their examples' answers differ cannot.
        least = max(self.measure.resolution**2, self._noise_of_examples(names))
        return Variance(max(squares / freedom, least), freedom)

    def _noise_of_examples(self, names: list[str]) -> float:
        """Estimate the variance that comes from which examples a run happens to get right."""
        variances = []
        for name in names:
            known = [s.jackknife for s in self.scores[name].values() if s.jackknife is not None]
            variances += [np.var(known, axis=0, ddof=1).sum()] if len(known) > 1 else []
        return fmean(variances or [0.0])

    def _run_variance(self, name: str) -> Variance | None:
        """Return a run's variance. A control or a reference can be noisier, so it has its own."""
        own, pooled = self._pooled([name]), self._pooled(self._steady)
        if own is None or pooled is None:
            return own
        return pooled if name in self._steady else own._replace(value=max(own.value, pooled.value))

    def _example_variance(self, name: str, other: str) -> Variance:
        """Estimate the difference's covariance between two seeds, over validation sets.

        What is a single run's own luck on an example is in the variance of seeds already.
        """
        ours, theirs = self.scores[name], self.scores[other]
        pairs = ((ours[seed].jackknife, theirs[seed].jackknife) for seed in ours if seed in theirs)
        rows = np.array([a - b for a, b in pairs if a is not None and b is not None])
        if len(rows) < 2:
            return _NO_VARIANCE
        between = (rows @ rows.T)[np.triu_indices(len(rows), 1)]
        groups = rows.shape[1] / len(self.measure.paths)
        return Variance(max(0.0, float(between.mean())), max(1.0, groups - 1))
