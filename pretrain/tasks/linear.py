"""Linear models for a task, on fixed features: of TF-IDF, or of a frozen encoder."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task

_MOST_LABELS, _MOST_TAGS = 50_000, 250_000  # a word has few features
_MOST_CELLS = 20_000_000  # labels times classes, which the solver holds several times over


def fitted_examples(task: Task, most_labels: int | None = None) -> list[Example]:
    """Return the training examples, or a sample that bounds the solver's time and memory."""
    usual = _MOST_TAGS if task.reads_word_lists else _MOST_LABELS
    most = min(most_labels or usual, _MOST_CELLS // len(task.labels))
    labels = sum(len(example.labels) for example in task.train)
    return task.with_fewer_examples(max(2, len(task.train) * most // labels)).train


def linear_logits(
    task: Task, examples: list[Example], features: Any, scored: Any, classifier: Any
) -> Tensor:
    """Fit a scikit-learn classifier to the examples' `features`, and score each row of `scored`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique")
        logits = task.linear_logits(examples, features, scored, classifier)
    return torch.from_numpy(np.asarray(logits, dtype=np.float32))
