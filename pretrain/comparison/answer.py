"""A comparison's answer in plain words, from its primary measure."""

from collections.abc import Iterator

from pretrain.comparison.report import Comparison
from pretrain.comparison.significance import LEVEL, MOST_SEEDS, NO_CLEAR_DIFFERENCE, Estimate


def answer(comparison: Comparison) -> list[tuple[str, str]]:
    """Questions, each with its answer."""
    if not (comparison.primary and comparison.primary.pretrained):
        reason = "No pretrained model has a score to be ranked by."
        return [("Which to use", reason + " Add a task." * (not comparison.tasks))]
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
        self._chosen = next(iter(self._judged("better")), self._baseline)

    def lines(self) -> Iterator[tuple[str, str]]:
        yield "Did pretraining help?", self._help()
        if self._rivals:
            yield "Which to use", self._choice()
        if undecided := self._judged(NO_CLEAR_DIFFERENCE):
            yield "What these runs can see", self._power(undecided[0])
        if others := list(self._alternatives()):
            yield "Without pretraining your own", " ".join(others)
        yield "Cost", self._cost()

    def _judged(self, verdict: str) -> list[str]:
        return [name for name in self._rivals if self._found[name].verdict == verdict]

    def _score(self, name: str) -> str:
        return self._measure.shown(self._found[name].score.mean) + "%" * (not self._measure.is_loss)

    def _size(self, difference: Estimate) -> str:
        shown, margin = self._measure.shown, difference.margin
        interval = "" if margin is None else f" ± {shown(margin)}"
        return f"{shown(abs(difference.mean))}{interval} {self._measure.unit}"

    def _against(self, name: str, other: str) -> str:
        difference = self._ranking.difference(name, other)
        side = "ahead of" if self._ranking.gain(difference) >= 0 else "behind"
        return f"{self._size(difference)} {side} {other}"

    def _is_clear(self, name: str, other: str) -> bool:
        """By its verdict, or for a pair without the baseline, allowing for all possible pairs."""
        if self._baseline in (name, other):
            verdict = self._found[other if name == self._baseline else name].verdict
            return verdict in ("better", "worse")
        difference, count = self._ranking.difference(name, other), len(self._found)
        return bool(difference.of_seeds) and difference.p * count * (count - 1) / 2 < LEVEL

    def _help(self) -> str:
        chosen, comparison = self._chosen, self._comparison
        scores = f"On {self._measure.title}, {chosen} scores {self._score(chosen)}"
        if not (control := next(iter(comparison.having("control") & self._found.keys()), None)):
            unknown = "Only a task can say." if self._measure.is_loss else "The control failed."
            constant = comparison.constant_baseline(self._measure)
            return f"{unknown} {scores}{f', where {constant}' if constant else ''}."
        difference = self._ranking.difference(chosen, control)
        if not difference.of_seeds:
            word = "One seed cannot say."
        elif self._is_clear(chosen, control):
            word = "Yes." if self._ranking.gain(difference) > 0 else "No, it did harm."
        else:
            word = "Not clearly."
        unseen = f" {self._reach(difference, 1)}" if word == "Not clearly." else ""
        return f"{word} {scores}, which is {self._against(chosen, control)}.{unseen}"

    def _choice(self) -> str:
        baseline, chosen, worse = self._baseline, self._chosen, self._judged("worse")
        if chosen != baseline:
            words = f"Use {chosen}. It is {self._against(chosen, baseline)}."
            others = (name for name in self._rivals if name != chosen)
            if close := [name for name in others if not self._is_clear(chosen, name)]:
                words += f" It is not clearly ahead of {', '.join(close)}."
        elif worse == self._rivals:
            words = f"Use {baseline}. It is {self._against(baseline, worse[0])}"
            words += ", which is next." if len(worse) > 1 else "."
        else:
            best = next(name for name in self._rivals if name not in worse)
            tested = self._found[best].verdict == NO_CLEAR_DIFFERENCE
            words = (
                "No entry is clearly better than" if tested else "One seed cannot rank them against"
            )
            words += f" {baseline}{', so keep it' * tested}. "
            words += f"{best} is {self._against(best, baseline)}."
        if worse and worse != self._rivals:
            words += f" Clearly worse than {baseline}: {', '.join(worse)}."
        if self._measure.is_loss:
            words += " That is by loss, which favours an entry that trains on token masks."
        return words

    def _power(self, name: str) -> str:
        tests = len(self._judged(NO_CLEAR_DIFFERENCE))
        difference = self._ranking.difference(name, self._baseline)
        return f"Between {name} and {self._baseline}: {self._reach(difference, tests)}"

    def _reach(self, difference: Estimate, tests: int) -> str:
        shown, unit, gap = self._measure.shown, self._measure.unit, abs(difference.mean)
        seeds = difference.seeds_to_detect(gap, tests)
        need = f"about {seeds} seeds" if seeds else f"over {MOST_SEEDS} seeds"
        if not seeds and difference.of_examples.value:
            need += ", or more validation examples too"
        return (
            f"A true difference of {shown(difference.detectable(tests))} {unit} would get a "
            f"verdict four times in five. One of {shown(gap)} would need {need}."
        )

    def _alternatives(self) -> Iterator[str]:
        chosen = self._chosen
        if (tf_idf := self._comparison.tf_idf(self._measure)) is not None:
            lead = tf_idf - self._found[chosen].score.mean
            yield (
                f"TF-IDF with logistic regression scores {self._measure.shown(tf_idf)}%, "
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
