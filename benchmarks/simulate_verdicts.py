"""How often compare's test, and others, give a verdict on scores as noisy as a real comparison's.

python benchmarks/simulate_verdicts.py runs/compare-1234abcd/results.json TASK
"""

import argparse
import math
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from pretrain.comparison.measures import Measure
from pretrain.comparison.significance import LEVEL, Estimate, Ranking, Variance
from pretrain.files import read_json
from pretrain.reports.terminal import show_facts, show_table

GROUPS, EXAMPLES = 40, 1500
MEASURE = Measure("score", (("score",),), False, 1 / EXAMPLES)

Results = list[dict[str, Any]]


class Noise(NamedTuple):
    """The first four are standard deviations of a score."""

    seed: float  # what runs of one seed have in common
    pretraining: float
    fine_tune: float
    examples: float  # of an entry's lead over the others, from one validation set to another
    luck: float  # the share of a run's variance that is independent from example to example
    shapes: tuple[float, ...] = ()  # real fine-tunes' standardised deviations; or else normal ones


def measured_noise(results: Results, task: str) -> Noise:
    results = [r for r in results if "tokens" in r and "repeats" in r["tasks"][task]]
    metric = next(iter(results[0]["tasks"][task]))
    ranking = Ranking(results, Measure(task, (("tasks", task, metric),), False, 1e-9))
    repeats = np.array([result["tasks"][task]["repeats"] for result in results])
    count, fine_tune = repeats.shape[1], float(repeats.var(axis=1, ddof=1).mean())
    runs = [list(own.values()) for own in ranking.scores.values()]
    covariances = np.cov([[score.value for score in own] for own in runs])
    shared = max(0.0, float(covariances[np.triu_indices(len(runs), 1)].mean()))
    pretraining = max(0.0, float(covariances.diagonal().mean()) - shared - fine_tune / count)
    jackknives = np.array([[score.jackknife for score in own] for own in runs])
    luck = float(jackknives.var(axis=1, ddof=1).sum(axis=-1).mean())
    luck = min(1.0, luck / (pretraining + fine_tune / count))
    pairs = combinations(ranking.scores, 2)
    examples = fmean(ranking.difference(*pair).of_examples.value for pair in pairs) / 2
    deviations = (repeats - repeats.mean(axis=1, keepdims=True)).ravel()
    seed, pretraining, fine_tune, examples = map(
        math.sqrt, (shared, pretraining, fine_tune, examples)
    )
    return Noise(seed, pretraining, fine_tune, examples, luck, tuple(deviations / deviations.std()))


def simulated(
    rng: np.random.Generator,
    noise: Noise,
    means: list[float],
    seeds: int = 3,
    repeats: int = 3,
    baseline_noise: float = 1.0,
) -> Results:
    """A report's results, on a new validation set. `means` are the entries' true scores."""
    entries, shape = len(means), (len(means), seeds, repeats)
    of_a_run = math.sqrt(noise.pretraining**2 + noise.fine_tune**2 / repeats)
    by_group = math.sqrt(GROUPS) * (
        noise.examples * rng.normal(size=(entries, 1, GROUPS))
        + of_a_run * math.sqrt(noise.luck) * rng.normal(size=(entries, seeds, GROUPS))
    )
    draws = rng.choice(noise.shapes, shape) if noise.shapes else rng.normal(size=shape)
    own = noise.fine_tune * draws.mean(axis=-1) + noise.pretraining * rng.normal(size=shape[:2])
    own *= math.sqrt(1 - noise.luck)
    own[0] += of_a_run * math.sqrt(baseline_noise**2 - 1) * rng.normal(size=seeds)
    scores = np.array(means)[:, None] + noise.seed * rng.normal(size=seeds) + own
    scores += by_group.mean(axis=-1)
    left_out = (by_group.mean(axis=-1, keepdims=True) - by_group) / (GROUPS - 1)
    return [
        {"experiment": str(e), "seed": s, "score": scores[e, s], "jackknife": list(left_out[e, s])}
        for e, s in np.ndindex(entries, seeds)
    ]


def _table(results: Results) -> Any:
    return np.array([r["score"] for r in results]).reshape(-1, results[-1]["seed"] + 1)


def _sidak(p_values: list[float]) -> list[float]:
    return [1 - (1 - p) ** len(p_values) for p in p_values]


def paired_t(results: Results) -> list[float]:
    first, *others = _table(results)
    return _sidak([stats.ttest_rel(each, first).pvalue for each in others])


def pooled(results: Results) -> list[float]:
    return as_compare([result | {"jackknife": None} for result in results])


def pooled_and_paired(results: Results) -> list[float]:
    """Test with the residual variance of entries by seeds, and the examples' variance too."""
    table, ranking = _table(results), Ranking(results, MEASURE)
    entries, seeds = table.shape
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    freedom = (entries - 1) * (seeds - 1)
    of_seeds = Variance(2 * np.square(residuals).sum() / freedom / seeds, freedom)
    differences = (ranking.difference(str(entry), "0") for entry in range(1, entries))
    return _sidak([Estimate(d.mean, seeds, (of_seeds,), d.of_examples).p for d in differences])


def as_compare(results: Results) -> list[float]:
    _, *others = Ranking(results, MEASURE).findings.values()
    return [each.adjusted_p or 0.0 for each in others]


METHODS: dict[str, tuple[Callable[[Results], list[float]], int]] = {
    "paired t-test, one fine-tune": (paired_t, 1),
    "paired t-test": (paired_t, 3),
    "pooled, seeds only": (pooled, 3),
    "pooled and paired, with examples": (pooled_and_paired, 3),
    "compare: pooled, with examples": (as_compare, 3),
}


def verdict_rate(
    noise: Noise,
    means: list[float],
    reports: int,
    test: Callable[[Results], list[float]] = as_compare,
    **design: Any,
) -> float:
    """Return the share of verdicts among equal entries, or else on the last, which differs."""
    rng = np.random.default_rng(0)
    watched = slice(None) if len(set(means)) == 1 else slice(-1, None)
    return fmean(
        min(test(simulated(rng, noise, means, **design))[watched]) < LEVEL for _ in range(reports)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("task")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--gap", type=float, default=2.0, help="in points")
    parser.add_argument("--reports", type=int, default=2000)
    parser.add_argument("--only-compare", action="store_true")
    options = parser.parse_args()
    noise, gap = measured_noise(read_json(options.results), options.task), options.gap / 100
    show_facts((name, f"{each:.2%}") for name, each in zip(noise._fields, noise[:-1], strict=False))
    cases: dict[str, tuple[list[float], float]] = {
        "2 equal": ([0, 0], 1),
        "4 equal": ([0, 0, 0, 0], 1),
        "4 equal, baseline twice as noisy": ([0, 0, 0, 0], 2),
        "gap, of 2": ([0, gap], 1),
        "gap, of 3": ([0, 0, gap], 1),
        "gap, of 4": ([0, 0, 0, gap], 1),
    }
    rows = []
    for name, (test, repeats) in list(METHODS.items())[-1 if options.only_compare else 0 :]:
        design = {"seeds": options.seeds, "repeats": repeats}
        rates = (
            verdict_rate(noise, means, options.reports, test, baseline_noise=noisier, **design)
            for means, noisier in cases.values()
        )
        rows.append([name, *(f"{rate:.1%}" for rate in rates)])
    show_table(["Test", *cases], rows)


if __name__ == "__main__":
    main()
