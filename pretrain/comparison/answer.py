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


def answer(comparison: Comparison) -> list[tuple[str, str]]:
    """Return the report's questions, each with its answer."""
    if not (comparison.primary and comparison.primary.pretrained):
        reason = "No pretrained model has a score to be ranked by."
        return [("Which to use", reason + (" Add a task." if not comparison.tasks else ""))]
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
            pair = (undecided[0], self._baseline)
            yield "What these runs can see", f"Take {' and '.join(pair)}. {self._reach(*pair)}"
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
        return self._measure.shown(self._found[name].score.mean) + (
            "%" if not self._measure.is_loss else ""
        )

    def _size(self, difference: Estimate) -> str:
        shown, margin = self._measure.shown, difference.margin
        interval = "" if margin is None else f" ± {shown(margin)}"
        return f"{shown(abs(difference.mean))}{interval} {self._measure.unit}"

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
        scores = f"On {self._measure.title}, {name} scores {self._score(name)}"
        if not control:
            unknown = "Only a task can say." if self._measure.is_loss else "The control failed."
            constant = self._comparison.constant_baseline(self._measure)
            return f"{unknown} {scores}{f', where {constant}' if constant else ''}."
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
            words += f" Clearly worse than {baseline}: {', '.join(worse)}."
        if (first := next(iter(self._comparison.experiments))) != baseline:
            words += f" {baseline} is the baseline, since {first} has no score on this measure."
        if self._measure.is_loss:
            words += " That is by loss, which favours an entry that trains on token masks."
        return words

    def _reach(self, name: str, other: str) -> str:
        difference, tests = self._ranking.difference(name, other), self._tests(name, other)
        shown, gap = self._measure.shown, abs(difference.mean)
        words = (
            f"A true difference of {shown(difference.detectable(tests))} {self._measure.unit} "
            "would get a verdict four times in five."
        )
        if difference.p < LEVEL:
            doubt = f"The interval leaves out 0, but among {tests} comparisons that may be chance."
            words = f"{doubt} {words}"
        if not float(shown(gap)):
            return words
        if seeds := difference.seeds_to_detect(gap, tests):
            return f"{words} One of {shown(gap)} would need about {seeds} seeds."
        if difference.is_beyond_seeds(gap, tests):
            return (
                f"{words} One of {shown(gap)} needs more validation examples, whatever the seeds."
            )
        return f"{words} One of {shown(gap)} would need over {MOST_SEEDS} seeds."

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
