"""What a comparison's scores show, and what they do not. `docs/compare.md` gives the method."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats

LEVEL = 0.05
NO_CLEAR_DIFFERENCE = "no clear difference"


class Measure(NamedTuple):
    title: str
    path: tuple[str, ...]  # to its value in a result
    is_loss: bool  # or else a share, of which more is better
    resolution: float  # the smallest difference that it can show

    def of(self, result: dict[str, Any]) -> float | None:
        value: Any = result
        for name in self.path:
            value = value.get(name) if value else None
        return None if value is None else float(value)


class Estimate(NamedTuple):
    mean: float
    margin: float | None  # half of the 95% interval; None for one value
    seeds: int

    @classmethod
    def of(cls, values: list[float], least_deviation: float = 0.0) -> Self:
        if (count := len(values)) == 1:
            return cls(values[0], None, 1)
        error = max(float(np.std(values, ddof=1)), least_deviation) / math.sqrt(count)
        return cls(float(np.mean(values)), error * _critical(count), count)


@dataclass(frozen=True)
class Finding:
    """One experiment on one measure."""

    score: Estimate
    difference: Estimate | None = None  # from the baseline, on the seeds that both have
    adjusted_p: float | None = None
    verdict: str = "baseline"


Findings = dict[Measure, dict[str, Finding]]


def judge(results: list[dict[str, Any]], measures: list[Measure]) -> Findings:
    """A measure's baseline is the first experiment that has a score on it."""
    findings = {measure: _paired(results, measure) for measure in measures}
    findings = {measure: found for measure, found in findings.items() if found}
    tested = {
        measure: {
            name: _p(each.difference)
            for name, each in found.items()
            if each.difference and each.difference.seeds > 1
        }
        for measure, found in findings.items()
    }
    shares = sum(map(bool, tested.values()))
    # Apart, or a control's sure difference would lower the bar for the others.
    controls = {result["experiment"] for result in results if result.get("control")}
    for (measure, every_p), of_controls in product(tested.items(), (False, True)):
        p_values = {name: p for name, p in every_p.items() if (name in controls) == of_controls}
        adjusted = stats.false_discovery_control(list(p_values.values())) if p_values else []
        for name, p in zip(p_values, np.minimum(1.0, np.multiply(shares, adjusted)), strict=True):
            finding = findings[measure][name]
            assert finding.difference
            better = (finding.difference.mean < 0) == measure.is_loss
            verdict = NO_CLEAR_DIFFERENCE if p >= LEVEL else "better" if better else "worse"
            findings[measure][name] = replace(finding, adjusted_p=float(p), verdict=verdict)
    return findings


def _paired(results: list[dict[str, Any]], measure: Measure) -> dict[str, Finding]:
    scores: dict[str, dict[int, float]] = {result["experiment"]: {} for result in results}
    for result in results:
        if (value := measure.of(result)) is not None:
            scores[result["experiment"]][result["seed"]] = value
    found, baseline = {}, None
    for name, own in scores.items():
        if not own:
            continue
        found[name] = Finding(Estimate.of(list(own.values())))
        if baseline is None:
            baseline = own
            continue
        differences = [value - baseline[seed] for seed, value in own.items() if seed in baseline]
        # A few accuracies can differ by the very same count, which is luck and not certainty.
        difference = Estimate.of(differences, measure.resolution) if differences else None
        found[name] = replace(found[name], difference=difference, verdict="too few seeds")
    return found


def _critical(count: int) -> float:
    return float(stats.t.isf(LEVEL / 2, count - 1))


def _p(difference: Estimate) -> float:
    """Of the two-sided t-test that the interval belongs to."""
    assert difference.margin
    t = abs(difference.mean) / difference.margin * _critical(difference.seeds)
    return float(2 * stats.t.sf(t, difference.seeds - 1))
