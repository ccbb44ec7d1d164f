"""A comparison in words and figures, for the terminal, the page and W&B alike."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from pretrain.comparison.significance import Estimate, Findings, Measure, judge
from pretrain.finetune.job import NOTABLE_SHARE
from pretrain.finetune.kinds.base import Task
from pretrain.reports.terminal import plain, results, show_table

_LOSS_RESOLUTION = 1e-4  # rounding can move a loss by this much
_TROUBLES = {
    "cut_share": "examples are cut short to fit the model's rows",
    "unknown_share": "tokens are unknown to the vocabulary",
}
_STYLES = {"better": "bold green", "worse": "bold red"}


@dataclass(frozen=True)
class Comparison:
    results: list[dict[str, Any]]
    tasks: dict[str, Task]

    @cached_property
    def experiments(self) -> dict[str, list[dict[str, Any]]]:
        names = dict.fromkeys(result["experiment"] for result in self.results)
        return {name: [r for r in self.results if r["experiment"] == name] for name in names}

    @cached_property
    def findings(self) -> Findings:
        measures = [_measure_of(name, task) for name, task in self.tasks.items()] + [
            Measure(f"Loss under {masks} masks", ("masks", masks, "loss"), True, _LOSS_RESOLUTION)
            for masks in ("token", "word", "span")
        ]
        return judge(self.results, measures)

    def baseline(self, measure: Measure) -> str:
        """The unigram and majority-label baselines."""
        group, name, score = measure.path
        if not measure.is_loss:
            task = self.tasks[name]
            constant = task.baseline_scores()[f"{task.baseline}_{score}"]
            return f"the {task.baseline} label scores {constant:.1%}"
        loss = next(r[group][name]["unigram_loss"] for r in self.results if group in r)
        return f"the unigram baseline scores {loss:.3f}"

    def headline(self, measure: Measure) -> str:
        found = self.findings[measure]
        baseline = next(iter(found))
        clear = [
            f"{verdict} than {baseline}: {', '.join(names)}"
            for verdict in _STYLES
            if (names := [name for name, each in found.items() if each.verdict == verdict])
        ]
        if not any(each.adjusted_p is not None for each in found.values()):
            return "no verdict, which needs two experiments with two seeds each"
        return "; ".join(clear) or f"no clear difference from {baseline}"

    def rows(self, measure: Measure) -> list[list[str]]:
        """The experiment, its score, its difference from the baseline and the verdict."""
        return [
            [name, shown(each.score, measure), shown(each.difference, measure, "+"), each.verdict]
            for name, each in self.findings[measure].items()
        ]

    def cost(self, name: str) -> list[str]:
        """Steps, tokens, mask rate and seconds of training, as means over the seeds."""
        trained = [result for result in self.experiments[name] if "tokens" in result]
        forms = {"steps": ",.0f", "tokens": ",.0f", "mask_rate": ".1%", "training_seconds": ",.1f"}
        return [format(fmean(r[key] for r in trained), forms[key]) for key in forms if trained]

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{r['experiment']}, seed {r['seed']} failed. {r['error']}"
            for r in self.results
            if "error" in r
        ]
        blind = (r for r in self.results if "tokens" in r and not r["fills_blanks"])
        if names := ", ".join(dict.fromkeys(result["experiment"] for result in blind)):
            notes.append(
                f"Not ranked by masked-LM loss, having never learnt to predict a [MASK]: {names}."
            )
        stalled = (
            r for r in self.results if r.get("eval_loss", 0) > r.get("unigram_loss", 1) - 0.2
        )
        if names := ", ".join(dict.fromkeys(result["experiment"] for result in stalled)):
            notes.append(
                f"Hardly better than the unigram baseline, on a seed or more: {names}. Raise "
                "train.steps, or lower train.learning_rate, before you judge them."
            )
        for name in self.tasks:
            for key, trouble in _TROUBLES.items():
                share = max(r.get("tasks", {}).get(name, {}).get(key, 0) for r in self.results)
                if share > NOTABLE_SHARE:
                    notes.append(f"In {name}, {share:.0%} of the {trouble}.")
        if not self.tasks:
            notes.append(
                "A loss favours the strategies that train on masks like its own. To see which "
                "gives the best encoder, add labelled data with task.train or tasks."
            )
        return notes

    def summary(self) -> dict[str, Any]:
        return {
            measure.title: {
                name: {
                    "mean": each.score.mean,
                    "margin": each.score.margin,
                    "seeds": each.score.seeds,
                    "difference": each.difference and each.difference.mean,
                    "difference_margin": each.difference and each.difference.margin,
                    "adjusted_p": each.adjusted_p,
                    "verdict": each.verdict,
                }
                for name, each in found.items()
            }
            for measure, found in self.findings.items()
        }


def shown(estimate: Estimate | None, measure: Measure, sign: str = "") -> str:
    if estimate is None:
        return ""
    scale, form = (1, ".3f") if measure.is_loss else (100, ".1f")
    margin = "" if estimate.margin is None else f" ± {scale * estimate.margin:{form}}"
    return f"{scale * estimate.mean:{sign}{form}}{margin}"


def show_comparison(comparison: Comparison) -> None:
    for measure in comparison.findings:
        results.print()
        unit = "nats" if measure.is_loss else "%"
        results.print(plain(f"{measure.title}, in {unit}; {comparison.baseline(measure)}", "bold"))
        show_table(
            ["Experiment", "Mean ± 95%", "Difference", "Verdict"],
            ([*row, plain(last, _STYLES.get(last, ""))] for *row, last in comparison.rows(measure)),
        )
    results.print()
    show_table(
        ["Cost of a run", "Steps", "Tokens", "Masked", "Seconds"],
        ([name, *cost] for name in comparison.experiments if (cost := comparison.cost(name))),
    )
    results.print()
    for note in comparison.notes:
        results.print(plain(note))


def _measure_of(name: str, task: Task) -> Measure:
    score, title = next(iter(task.metrics.items()))
    title = f"{name} {title[0].lower()}{title[1:]}"
    return Measure(title, ("tasks", name, score), False, 1 / len(task.validation))
