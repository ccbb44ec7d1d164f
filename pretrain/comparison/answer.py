"""A comparison's answer in plain words, from its primary measure."""

import math
from collections.abc import Iterator
from statistics import fmean

from pretrain.comparison.report import Comparison
from pretrain.comparison.significance import (
    LEVEL,
    MOST_SEEDS,
    NO_CLEAR_DIFFERENCE,
    TOO_FEW_SEEDS,
    Estimate,
)
from pretrain.tasks.scoring import no_better_than_constant

_NEEDS_A_TASK = (
    "Only a task can say, so add labelled examples with task.train. The pretraining will not be "
    "repeated. The losses below give no verdict, since each favours the entries that train on "
    "masks like its own."
)


def answer(comparison: Comparison) -> list[tuple[str, str]]:
    """Return the report's questions, each with its answer."""
    if not comparison.tasks:
        return [("Which to use", _NEEDS_A_TASK)]
    if not (comparison.primary and comparison.primary.pretrained):
        return [("Which to use", "No pretrained model has a score to be ranked by.")]
    return list(_Answer(comparison).lines())


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:,.1f} hours"


class _Answer:
    def __init__(self, comparison: Comparison) -> None:
        assert comparison.primary
        self._comparison, self._ranking = comparison, comparison.primary
        self._measure, self._found = self._ranking.measure, self._ranking.findings
        self._baseline, *others = self._ranking.pretrained
        self._rivals = sorted(others, key=lambda name: -self._ranking.gain(self._found[name].score))
        self._control = next(iter(comparison.having("control") & self._found.keys()), None)
        self._chosen = next(iter(self._judged("better")), self._baseline)

    def lines(self) -> Iterator[tuple[str, str]]:
        if alarms := list(self._alarms()):
            yield "Did the fine-tunes learn?", " ".join(alarms)
        yield "Did pretraining help?", self._help()
        if self._rivals:
            yield "Which to use", self._choice()
        if undecided := self._judged(NO_CLEAR_DIFFERENCE):
            yield "What these runs can detect", self._reach(undecided[0], self._baseline)
        if others := list(self._alternatives()):
            yield "Without pretraining your own", " ".join(others)
        yield "Cost", self._cost()

    def _alarms(self) -> Iterator[str]:
        """Yield a sentence for each task on which a pretrained entry does not beat a constant."""
        for name, task in self._comparison.tasks.items():
            metric, means = task.leading_metric, {}
            for entry in self._ranking.pretrained:
                found = (r.get("tasks", {}).get(name) for r in self._comparison.experiments[entry])
                means[entry] = fmean([each[metric] for each in found if each] or [math.inf])
            worst = min(means, key=means.__getitem__)
            constant = task.baseline_scores()[f"{task.baseline}_{metric}"]
            if alarm := no_better_than_constant(
                task, means[worst], constant, f"On {name}, {worst}"
            ):
                yield alarm

    def _judged(self, verdict: str) -> list[str]:
        return [name for name in self._rivals if self._found[name].verdict == verdict]

    def _score(self, name: str) -> str:
        return f"{self._measure.shown(self._found[name].score.mean)}%"

    def _size(self, difference: Estimate) -> str:
        shown, margin = self._measure.shown, difference.margin
        interval = "" if margin is None else f" ± {shown(margin)}"
        return f"{shown(abs(difference.mean))}{interval} points"

    def _against(self, name: str, other: str) -> str:
        difference = self._ranking.difference(name, other)
        side = "ahead of" if self._ranking.gain(difference) >= 0 else "behind"
        return f"{self._size(difference)} {side} {other}"

    def _tests(self, name: str, other: str) -> int:
        """Count the tests that a difference must allow for: the open ones, or else all pairs."""
        if self._baseline not in (name, other):
            return math.comb(len(self._found), 2)
        return sum(each.verdict == NO_CLEAR_DIFFERENCE for each in self._found.values())

    def _is_clear(self, name: str, other: str) -> bool:
        if self._baseline in (name, other):
            verdict = self._found[other if name == self._baseline else name].verdict
            return verdict in ("better", "worse")
        difference = self._ranking.difference(name, other)
        return bool(difference.of_seeds) and difference.p * self._tests(name, other) < LEVEL

    def _beats(self, name: str, other: str) -> bool:
        ahead = self._ranking.gain(self._ranking.difference(name, other)) > 0
        return ahead and self._is_clear(name, other)

    def _help(self) -> str:
        control = self._control
        helped = (
            each for each in (self._chosen, *self._rivals) if control and self._beats(each, control)
        )
        name = next(helped, self._chosen)
        scores = f"After fine-tuning, {name} scores {self._score(name)}"
        if not control:
            return f"That is unknown, since the runs without pretraining failed. {scores}."
        scores += f", which is {self._against(name, control)}."
        if not self._ranking.difference(name, control).of_seeds:
            return f"One seed cannot say. {scores}"
        if not self._is_clear(name, control):
            return f"Not clearly. {scores} {self._reach(name, control)}"
        return f"{'Yes' if self._beats(name, control) else 'No, it did harm'}. {scores}"

    def _choice(self) -> str:
        baseline, chosen, worse = self._baseline, self._chosen, self._judged("worse")
        undecided = self._judged(NO_CLEAR_DIFFERENCE)
        if self._control and all(self._beats(self._control, n) for n in (chosen, *undecided)):
            doubt = " But see the note on short fine-tunes." if self._comparison.underfitted else ""
            return f"None of them: {self._control} is better.{doubt}"
        if chosen != baseline:
            words = f"Use {chosen}. It is {self._against(chosen, baseline)}."
            others = (name for name in self._rivals if name != chosen)
            if close := [name for name in others if not self._is_clear(chosen, name)]:
                words += f" It is not clearly ahead of {', '.join(close)}."
        elif worse == self._rivals:
            words = f"Use {baseline}. It is {self._against(baseline, worse[0])}"
            words += ", which is next." if len(worse) > 1 else "."
        elif undecided:
            words = f"No entry is clearly better than {baseline}, so keep it. "
            words += f"{undecided[0]} is {self._against(undecided[0], baseline)}."
        else:
            best = self._judged(TOO_FEW_SEEDS)[0]
            words = f"One seed cannot say. {best} is {self._against(best, baseline)}."
        if worse and worse != self._rivals:
            words += f" {baseline} is clearly better than {', '.join(worse)}."
        if (first := next(iter(self._comparison.experiments))) != baseline:
            words += f" {baseline} is the baseline, since {first} has no score on this measure."
        return words

    def _reach(self, name: str, other: str) -> str:
        """Say how large a difference the runs can detect, and what the observed one needs."""
        difference, tests = self._ranking.difference(name, other), self._tests(name, other)
        shown, gap = self._measure.shown, abs(difference.mean)
        words = (
            f"Between {name} and {other}, these runs would usually detect a difference of "
            f"{shown(difference.detectable(tests))} points, and may miss a smaller one."
        )
        if difference.p < LEVEL:
            words += (
                f" The interval leaves out 0, but among {tests} comparisons that may be chance."
            )
        if not float(shown(gap)):
            return words
        if seeds := difference.seeds_to_detect(gap, tests):
            need = f"about {seeds} seeds"
        elif difference.is_beyond_seeds(gap, tests):
            need = "more validation examples"
        else:
            need = f"over {MOST_SEEDS} seeds"
        return f"{words} To confirm a difference of {shown(gap)} points, you would need {need}."

    def _alternatives(self) -> Iterator[str]:
        chosen = self._chosen
        if (tf_idf := self._comparison.tf_idf(self._measure)) is not None:
            lead = tf_idf - self._found[chosen].score.mean
            yield (
                f"A tuned TF-IDF classifier scores {self._measure.shown(tf_idf)}%, "
                f"{self._measure.shown(abs(lead))} points {'ahead of' if lead > 0 else 'behind'} "
                f"{chosen}."
            )
        for name in filter(self._comparison.having("reference").__contains__, self._found):
            doubt = "" if self._is_clear(name, chosen) else ", which is not a clear difference"
            yield f"{name} scores {self._score(name)}, {self._against(name, chosen)}{doubt}."

    def _cost(self) -> str:
        cost, usual = map(self._comparison.cost, (self._chosen, self._baseline))
        seconds = cost["training_seconds"]
        words = f"Pretraining {self._chosen} takes {duration(seconds)}"
        words += f" for {cost['tokens']:,.0f} tokens"
        if self._chosen != self._baseline:
            words += (
                f", {seconds / usual['training_seconds']:.2f} times as long as {self._baseline}"
            )
        return f"{words}."
