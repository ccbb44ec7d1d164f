"""A comparison's figures, for the terminal, the page and W&B alike."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from pretrain.comparison.measures import TF_IDF, Measure, measures_of
from pretrain.comparison.significance import Estimate, Ranking
from pretrain.tasks.facts import NOTABLE_SHARE
from pretrain.tasks.kinds.base import Task

_TROUBLES = {
    "cut_share": "examples are cut short to fit the model's rows",
    "unknown_share": "tokens are unknown to the vocabulary",
}
_COSTS = {"steps": ",.0f", "tokens": ",.0f", "mask_rate": ".1%", "training_seconds": ",.1f"}


@dataclass(frozen=True)
class Comparison:
    results: list[dict[str, Any]]
    tasks: dict[str, Task]
    few_labels: int | None
    warnings: list[str]  # that were given before the runs

    @cached_property
    def experiments(self) -> dict[str, list[dict[str, Any]]]:
        names = dict.fromkeys(result["experiment"] for result in self.results)
        return {name: [r for r in self.results if r["experiment"] == name] for name in names}

    def having(self, key: str) -> set[str]:
        return {result["experiment"] for result in self.results if result.get(key)}

    @cached_property
    def _all_rankings(self) -> list[Ranking]:
        return [Ranking(self.results, each) for each in measures_of(self.tasks, self.few_labels)]

    @property
    def rankings(self) -> list[Ranking]:
        return [each for each in self._all_rankings if each.scores]

    @property
    def primary(self) -> Ranking | None:
        """The ranking that gives verdicts. A loss gives none: it favours masks like its own."""
        return first if self.tasks and (first := self._all_rankings[0]).scores else None

    @property
    def tables(self) -> dict[str, list[Ranking]]:
        """The rankings that are shown together: those of each task, and those of the losses."""
        titles = filter(None, dict.fromkeys(each.measure.table for each in self.rankings))
        return {t: [each for each in self.rankings if each.measure.table == t] for t in titles}

    def constant_baseline(self, measure: Measure) -> str:
        """Say what predicting by frequency scores. A mean of several tasks has no such score."""
        (group, name, *_, score), *others = measure.paths
        if measure.is_loss:
            loss = next(r[group][name]["unigram_loss"] for r in self.results if group in r)
            return f"the unigram baseline scores {loss:.3f}"
        task = self.tasks[name]
        constant = task.baseline_scores()[f"{task.baseline}_{score}"]
        return "" if others else f"the {task.baseline} label scores {constant:.1%}"

    def tf_idf(self, measure: Measure) -> float | None:
        """Return TF-IDF's score, if the measure is one that trains on all labels."""
        paths = tuple((*path[:-1], f"tf_idf_{path[-1]}") for path in measure.paths)
        scores = map(measure._replace(paths=paths).of, self.results)
        return next((score.value for score in scores if score), None)

    def rows(self, ranking: Ranking) -> list[list[str]]:
        """Return each entry with its score, its difference from the baseline and the verdict."""
        measure = ranking.measure
        rows = [
            [name, measure.shown(each.score.mean), _shown(each.difference, measure), each.verdict]
            for name, each in ranking.findings.items()
        ]
        if (score := self.tf_idf(measure)) is not None:
            baseline = next(iter(ranking.findings.values())).score.mean
            rows.append([TF_IDF, measure.shown(score), measure.shown(score - baseline, "+"), ""])
        return rows

    @cached_property
    def underfitted(self) -> list[str]:
        """Tasks on which the baseline is behind the control, on the training examples too."""
        found = []
        for name, task in self.tasks.items():
            ours, theirs = (
                [r["tasks"][name] for r in results if name in r.get("tasks", {})]
                for results in (
                    next(iter(self.experiments.values())),
                    [result for result in self.results if result.get("control")],
                )
            )
            if ours and theirs:
                lead, more_loss = (
                    fmean(s[key] for s in ours) - fmean(s[key] for s in theirs)
                    for key in (task.leading_metric, "train_loss")
                )
                found += [name] if lead < 0 < more_loss else []
        return found

    def cost(self, name: str) -> dict[str, float]:
        """Return an entry's mean costs over the seeds, or nothing if it was not pretrained."""
        trained = [result for result in self.experiments[name] if "tokens" in result]
        return {key: fmean(result[key] for result in trained) for key in _COSTS if trained}

    @property
    def cost_rows(self) -> list[list[str]]:
        return [
            [name, *(format(value, _COSTS[key]) for key, value in cost.items())]
            for name in self.experiments
            if (cost := self.cost(name))
        ]

    @property
    def notes(self) -> list[str]:
        notes = self.warnings + [
            f"{r['experiment']}, seed {r['seed']} failed. {r['error']}"
            for r in self.results
            if "error" in r
        ]
        if self.primary and (names := ", ".join(self.primary.erratic)):
            notes.append(
                f"Scores differ far more from seed to seed than the others' do: {names}. A run may "
                "have failed to learn; results.json has each."
            )
        if names := ", ".join(self.underfitted):
            notes.append(
                f"On {names}, the pretrained baseline fits even its training examples worse than "
                "the control does, so the fine-tunes may be too short. Raise finetune.epochs or "
                "finetune.learning_rate before you judge; the pretraining is not repeated."
            )
        blind = (r for r in self.results if "tokens" in r and not r["fills_blanks"])
        if names := ", ".join(dict.fromkeys(result["experiment"] for result in blind)):
            notes.append(
                f"These have no masked-LM loss, since they never learn to fill a [MASK]: {names}."
            )
        stalled = (
            r for r in self.results if r.get("eval_loss", 0) > r.get("unigram_loss", 1) - 0.2
        )
        if names := ", ".join(dict.fromkeys(result["experiment"] for result in stalled)):
            notes.append(
                f"On at least one seed, these are hardly better than the unigram loss: {names}. "
                "Raise train.steps, or lower train.learning_rate, before you judge them."
            )
        for name in self.tasks:
            for key, trouble in _TROUBLES.items():
                share = max(r.get("tasks", {}).get(name, {}).get(key, 0) for r in self.results)
                if share > NOTABLE_SHARE:
                    notes.append(f"In {name}, {share:.0%} of the {trouble}.")
        scored = [each for result in self.results for each in result.get("tasks", {}).values()]
        if any("jackknife" not in each for each in scored):
            notes.append(
                "Some stored fine-tunes have no jackknife, so intervals leave out the choice of "
                "validation examples. finetune.repeats=3 adds fine-tunes that cover it."
            )
        return notes

    def summary(self) -> dict[str, Any]:
        return {
            ranking.measure.title: {
                name: {
                    "mean": each.score.mean,
                    "margin": each.score.margin,
                    "seeds": each.score.seeds,
                    "difference": each.difference and each.difference.mean,
                    "difference_margin": each.difference and each.difference.margin,
                    "adjusted_p": each.adjusted_p,
                    "verdict": each.verdict,
                }
                for name, each in ranking.findings.items()
            }
            for ranking in self.rankings
        }


def _shown(difference: Estimate | None, measure: Measure) -> str:
    if difference is None:
        return ""
    margin = "" if difference.margin is None else f" ± {measure.shown(difference.margin)}"
    return measure.shown(difference.mean, "+") + margin
