"""What a comparison's models are ranked by, and how each value is read from a result."""

import math
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pretrain.tasks.kinds.base import Task

TASK_MEAN, TF_IDF = "Task mean", "TF-IDF"
_LOSS_RESOLUTION = 1e-4  # rounding can move a loss by this much


class Score(NamedTuple):
    value: float
    # Scaled so that the dot product of two scores' is their covariance over validation sets.
    jackknife: NDArray[np.float64] | None = None


class Measure(NamedTuple):
    title: str
    paths: tuple[tuple[str, ...], ...]  # to the values in a result that it is the mean of
    is_loss: bool  # or else a share, of which more is better
    resolution: float  # the smallest difference that it can show
    table: str = ""  # measures that are shown side by side have the same
    column: str = ""

    def of(self, result: dict[str, Any]) -> Score | None:
        values, jackknives = [], []
        for *parents, name in self.paths:
            found = result
            for parent in parents:
                found = found.get(parent, {})
            if found.get(name) is None:
                return None
            values.append(float(found[name]))
            if left_out := found.get("jackknife"):
                scale = math.sqrt(1 - 1 / len(left_out)) / len(self.paths)
                jackknives.append(scale * (np.array(left_out) - fmean(left_out)))
        has_all = len(jackknives) == len(values)
        return Score(fmean(values), np.concatenate(jackknives) if has_all else None)

    def shown(self, value: float, sign: str = "") -> str:
        text = f"{value:{sign}.3f}" if self.is_loss else f"{100 * value:{sign}.1f}"
        return text if float(text) else text.lstrip("+-")


def measures_of(tasks: dict[str, Task], few_labels: int | None) -> list[Measure]:
    """List the measures, with the primary one first."""
    whole, others = [], []
    for name, task in tasks.items():
        metric, called = next(iter(task.titles.items()))
        called = called if called.isupper() else called[0].lower() + called[1:]
        title, path = f"{name} {called}", ("tasks", name)
        resolution = 1 / max(1, task.scored_count(task.validation))
        whole.append(Measure(title, ((*path, metric),), False, resolution, title, "Fine-tuned"))
        others += [whole[-1]] + [
            Measure(
                f"{title}, {way.lower()}", ((*path, key, metric),), False, resolution, title, way
            )
            for key, way in (("few_labels", f"{few_labels} labels"), ("probe", "Linear probe"))
        ]
    for masks in ("token", "word", "span"):
        title, paths = f"Loss under {masks} masks", (("masks", masks, "loss"),)
        column = f"{masks.title()} masks"
        others.append(Measure(title, paths, True, _LOSS_RESOLUTION, "Held-out loss", column))
    if not tasks:
        return others
    resolution = math.hypot(*(each.resolution for each in whole)) / len(whole)
    return [Measure(TASK_MEAN, tuple(each.paths[0] for each in whole), False, resolution), *others]
