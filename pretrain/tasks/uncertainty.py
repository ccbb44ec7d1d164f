"""How much a task's leading score depends on the choice of its validation examples."""

from dataclasses import replace
from typing import Any

import numpy as np

from pretrain.seeding import key, permute
from pretrain.tasks.kinds.base import Task

_JACKKNIFE_GROUPS = 40


def jackknife(task: Task, predicted: list[list[Any]]) -> list[float]:
    """Return the leading metric with each group of the validation examples left out in turn."""
    count, metric = len(task.validation), task.leading_metric
    groups = permute(np.arange(count), count, key("jackknife")) % _JACKKNIFE_GROUPS
    others = (np.flatnonzero(groups != group) for group in np.unique(groups))
    return [
        replace(task, validation=[task.validation[index] for index in kept]).scores(
            [predicted[index] for index in kept]
        )[metric]
        for kept in others
        if len(kept)
    ]


def interval(task: Task, predicted: list[list[Any]]) -> list[float]:
    """Return the leading score's 95% interval over the choice of validation examples."""
    score, left_out = task.scores(predicted)[task.leading_metric], jackknife(task, predicted)
    margin = 1.96 * float(np.std(left_out or [0]) * np.sqrt(max(0, len(left_out) - 1)))
    margin = max(margin, 3 / len(task.validation))  # since a perfect score shows no spread
    return [max(task.lowest_score, score - margin), min(1.0, score + margin)]
