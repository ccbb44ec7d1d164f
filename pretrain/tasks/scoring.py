"""A finished fine-tune's scores and its baselines', as entries of `summary.json`."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from pretrain.errors import InputChanged
from pretrain.metrics import Metrics
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task

logger = logging.getLogger(__name__)


class Predicted(NamedTuple):
    """A task whose validation examples are any that have been predicted, and their logits."""

    task: Task
    logits: Tensor

    @classmethod
    def of(cls, task: Task, examples: list[Example], logits: Tensor) -> "Predicted":
        return cls(replace(task, validation=examples), logits)

    @property
    def labels(self) -> list[list[Any]]:
        return self.task.by_example(self.task.validation, self.logits)

    def scores(self) -> Metrics:
        return self.task.scores(self.labels)

    def in_full(self) -> dict[str, Any]:
        task, labels = self.task, self.labels
        details = {"interval": task.interval(labels), "per_class": task.class_scores(labels)}
        return {**task.scores(labels), **details}


def prefixed(prefix: str, entries: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in entries.items()}


def baseline_scores(
    name: str, score: Callable[[], Metrics], survivable: type[Exception] = Exception
) -> Metrics:
    """Return a baseline's scores with its name before each. Its failure is only a warning."""
    try:
        return prefixed(name, score())
    except InputChanged:
        raise
    except survivable as error:  # such as a learning rate that suits trained weights alone
        logger.warning("The %s baseline failed. %s", name, str(error) or type(error).__name__)
        return {}


def no_better_than_constant(task: Task, score: float, constant: float, subject: str) -> str | None:
    """Return the sentence that must come first if a leading score does not beat a constant's."""
    if score > constant + 1e-9:
        return None
    return (
        f"{subject} does no better than always predicting the {task.baseline} label: "
        f"{task.titles[task.leading_metric]} is {score:.1%}, against {constant:.1%}. Check the "
        "labels and the fields, add examples, or start from a model of this kind of text."
    )
