"""This module chooses a task's positive class, and scores thresholds on its probability."""

from collections.abc import Iterator

import numpy as np

from pretrain.errors import required
from pretrain.metrics import Metrics
from pretrain.readers.records import listed
from pretrain.tasks.examples import label_counts, standard_form
from pretrain.tasks.kinds.base import Task

_MEANS_YES = ("1", "true", "yes", "y", "pos", "positive", "label_1", "是", "正面")
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def positive_label(task: Task, asked: object) -> str | None:
    """Return the label that was asked for or, of two, the one that means yes, or else the rarer."""
    if "task.positive_label" in task.unused_settings:
        return None
    by_form = {standard_form(label).casefold(): label for label in task.labels}
    if asked is not None:
        return required(
            by_form.get(standard_form(str(asked)).casefold()),
            f"task.positive_label is {asked!r}, and the labels are {listed(task.labels)}.",
        )
    if len(task.labels) != 2:
        return None
    rarer = min(reversed(task.labels), key=label_counts(task.train).__getitem__)
    return next((by_form[form] for form in _MEANS_YES if form in by_form), rarer)


def threshold_table(is_positive: list[bool], probabilities: list[float]) -> Iterator[Metrics]:
    """Score the rule "positive from this probability on" for a range of thresholds."""
    real = np.array(is_positive)
    for threshold in _THRESHOLDS:
        found = np.array(probabilities) >= threshold
        hits = (found & real).sum()
        yield {
            "threshold": threshold,
            "share": found.mean(),
            "precision": hits / max(1, found.sum()),
            "recall": hits / max(1, real.sum()),
            "f1": 2 * hits / max(1, found.sum() + real.sum()),
            "accuracy": (found == real).mean(),
        }
