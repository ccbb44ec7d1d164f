"""How long a run is, and how far through it each step lies."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

from pretrain.config.train import MOST_STEPS, LoopSettings
from pretrain.errors import require

# Until a timed run knows its pace, it moves through its schedule hardly at all.
_FIRST_PLAN = [0, 10**6]


@dataclass
class Schedule:
    """The run's own budget, and then any extensions, each with a rise and fall of its own."""

    steps: int | None  # None if timed
    rows: int | None = None  # in all, if the budget ends in mid-step
    # Of a timed run, as it went: after this step, it was expected to end at that one.
    plans: list[list[int]] = field(default_factory=list)
    extensions: list[int] = field(default_factory=list)  # the step at which each ends

    @property
    def own_end(self) -> int:
        return self.steps or (self.plans or [_FIRST_PLAN])[-1][1]

    @property
    def ends(self) -> list[int]:
        return [self.own_end, *(end for end in self.extensions if end > self.own_end)]

    @property
    def last_step(self) -> int:
        return self.ends[-1]

    @property
    def known_end(self) -> int | None:
        return self.last_step if self.steps or self.plans else None

    def extend_to(self, step: int | None, taken: int = 0) -> None:
        """Extend the run to a step. An extension that is under way can be given an earlier end."""
        while step and self.extensions and taken < step < self.extensions[-1]:
            self.extensions.pop()
        if step and step not in self.extensions[-1:]:
            least = max([self.steps or 0, *self.extensions])
            require(
                step >= least,
                f"train.extend_to is {step:,}, and this run goes to step {least:,} already. Give "
                "the step at which it should end, counted from its start.",
            )
            self.extensions += [step] if step > least else []

    def row_range(self, step: int, batch_size: int) -> tuple[int, int]:
        stop = self.rows if self.rows and step == self.steps else step * batch_size
        return (step - 1) * batch_size, stop

    def progress(self, step: int) -> float:
        """Return the progress that masking follows: 0 at step 1, and 1 from the budget's end."""
        if self.steps is None:
            return self._share_of_time(step)
        return min(1.0, (step - 1) / max(1, self.steps - 1))

    def rate(self, step: int, settings: LoopSettings) -> float:
        """Return a step's learning rate: a linear rise, a plateau and a linear fall."""
        warmup, decay = settings.warmup_share, settings.decay_share
        if self.steps is None and step <= self.own_end:
            share = self._share_of_time(step)
            rising, falling = share / warmup if warmup else 1, (1 - share) / decay if decay else 1
        else:
            start = max((end for end in self.ends if end < step), default=0)
            length = min((end for end in self.ends if end >= step), default=step) - start
            up, down = (math.floor(share * length + 0.5) for share in (warmup, decay))
            rising, falling = (step - start) / max(1, up), (start + length + 1 - step) / (down + 1)
        return settings.learning_rate * min(rising, 1.0, falling)

    def _share_of_time(self, step: int) -> float:
        """Return a timed run's progress. Each plan spreads the rest over its expected steps."""
        left = 1.0
        plans = [_FIRST_PLAN, *(plan for plan in self.plans if plan[0] < step), [step, 0]]
        for (start, end), (stop, _) in pairwise(plans):
            left *= max(0, end - stop) / (end - start)
        return 1 - left


def schedule_of(settings: LoopSettings, rows_in_an_epoch: int) -> Schedule:
    if settings.epochs is None:
        return Schedule(settings.steps)
    rows = max(1, round(settings.epochs * rows_in_an_epoch))
    steps = -(-rows // settings.batch_size)
    require(steps <= MOST_STEPS, f"train.epochs makes over {MOST_STEPS:,} steps. Lower it.")
    return Schedule(steps, rows)
