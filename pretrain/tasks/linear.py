"""Linear models for a task, on fixed features: of TF-IDF, or of a frozen encoder."""

import warnings
from itertools import islice
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task

_MOST_LABELS = 50_000
_MOST_CELLS = 20_000_000  # labels times classes, which the solver holds several times over


def fitted_examples(task: Task) -> list[Example]:
    """Return the training examples, or a sample that bounds the solver's time and memory."""
    most = min(_MOST_LABELS, _MOST_CELLS // len(task.labels))
    labels = sum(len(example.labels) for example in task.train)
    return task.with_fewer_examples(max(2, len(task.train) * most // labels)).train


def linear_predictions(
    task: Task, examples: list[Example], features: Any, scored: Any, penalty: float
) -> list[list[Any]]:
    """Predict each validation example. `features` and `scored` have a row for each label."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Label .* all training examples|The number of unique")
        flat = iter(task.linear_predictions(examples, features, scored, penalty))
    return [list(islice(flat, len(example.labels))) for example in task.validation]
