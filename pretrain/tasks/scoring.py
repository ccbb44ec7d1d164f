"""A finished fine-tune's scores and its baselines', as entries of `summary.json`."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from pretrain.errors import InputChanged
from pretrain.metrics import Metrics
from pretrain.tasks.examples import Example
from pretrain.tasks.folds import Folds
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.uncertainty import interval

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
        details = {"interval": interval(task, labels), "per_class": task.class_scores(labels)}
        return {**task.scores(labels), **details}


class Scoring:
    """The logits of a job's model, or of the model of each fold, and the scores that they give."""

    def __init__(self, task: Task, folds: Folds | None) -> None:
        self._task, self._folds = task, folds
        self._held_out, self._validation, self._test = (
            list[Tensor](),
            list[Tensor](),
            list[Tensor](),
        )

    def add(self, held_out: Tensor, logits: Callable[[list[Example]], Tensor]) -> None:
        """Add a model: its logits for its own validation examples, and how to get others."""
        self._held_out.append(held_out)
        if self._task.validation:
            self._validation.append(logits(self._task.validation) if self._folds else held_out)
        if self._task.test:
            self._test.append(logits(self._task.test))

    @property
    def files(self) -> dict[str, Predicted]:
        """The predictions to write. Without validation examples, they are those out of fold."""
        task, found = self._task, {}
        if self._folds:
            out_of_fold = Predicted.of(task, task.train, self._folds.merged(self._held_out))
            found = {"out_of_fold": out_of_fold, "validation": out_of_fold}
        if task.validation:
            found["validation"] = Predicted(task, task.averaged(self._validation))
        return found

    @property
    def main(self) -> Predicted:
        return self.files["validation"]

    def summary(self) -> dict[str, Any]:
        task, found = self._task, self.main.in_full() | self.main.task.baseline_scores()
        if self._folds:
            of_folds = map(Predicted, self._folds.tasks, self._held_out)
            found["folds"] = [each.scores()[task.leading_metric] for each in of_folds]
            found |= prefixed("out_of_fold", self.files["out_of_fold"].in_full())
        if task.test:
            tested = Predicted.of(task, task.test, task.averaged(self._test))
            found |= prefixed("test", {"examples": len(task.test), **tested.in_full()})
        return found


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
