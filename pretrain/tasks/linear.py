"""Linear models for a task, on fixed features: of TF-IDF, or of a frozen encoder."""

import warnings
from itertools import chain, islice
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from torch import from_numpy

from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.kinds.sentences import Sentences

_MOST_LABELS = 50_000
_MOST_CELLS = 20_000_000  # labels times classes, which the solver holds several times over
_ITERATIONS = 300


def fitted_examples(task: Task) -> list[Example]:
    """The training examples, or a sample of them that bounds the solver's time and memory."""
    most = min(_MOST_LABELS, _MOST_CELLS // len(task.labels))
    labels = sum(len(example.labels) for example in task.train)
    return task.with_fewer_examples(max(2, len(task.train) * most // labels)).train


def linear_predictions(
    task: Task, examples: list[Example], features: Any, scored: Any, penalty: float
) -> list[list[Any]]:
    """For each validation example. `features` and `scored` have a row for each label."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Label .* all training examples|The number of unique")
        flat = iter(_predictions(task, examples, features, scored, penalty))
    return [list(islice(flat, len(example.labels))) for example in task.validation]


def _predictions(
    task: Task, examples: list[Example], features: Any, scored: Any, penalty: float
) -> list[Any]:
    classifier = LogisticRegression(C=1 / penalty, max_iter=_ITERATIONS)
    if isinstance(task, Sentences) and task.problem_type != Sentences.problem_type:
        targets = task.targets(examples)
        if task.problem_type == "regression":
            return list(Ridge(alpha=10 * penalty).fit(features, targets[:, 0]).predict(scored))
        chances = OneVsRestClassifier(classifier).fit(features, targets).predict_proba(scored)
        return list(chain(*task.predictions(from_numpy(chances).logit()[:, None])))
    labels = np.array([label for example in examples for label in example.labels], dtype=object)
    counted = np.flatnonzero(list(map(task.counts, labels)))
    if len(set(labels[counted])) < 2:
        return [task.baseline_prediction()] * scored.shape[0]
    return list(classifier.fit(features[counted], labels[counted]).predict(scored))
