"""Cross-validation: a task's folds, and the out-of-fold logits of their models."""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pretrain.errors import require
from pretrain.tasks.holdout import folds_by_class
from pretrain.tasks.kinds.base import Task


def check_folds(task: Task, count: int) -> None:
    """Refuse more folds than the rarest class, or the whole task, has different texts."""
    pairs = {(task.text_key(e), each) for e in task.train for each in task.classes_of(e)}
    sizes = Counter(each for _, each in pairs if task.counts(each))
    for name, size in sizes.most_common()[-1:]:
        require(
            size >= count,
            f"task.folds is {count}, and the class {name!r} has only {size} different texts to "
            "train on. Ask for fewer folds, or add examples.",
        )
    texts = len(set(map(task.text_key, task.train)))
    require(texts >= count, f"task.folds is {count}, and task.train has {texts} different texts.")


class Folds:
    def __init__(self, task: Task, count: int) -> None:
        self.whole = task
        numbers = folds_by_class(task.train, type(task), count)
        self._of_labels = np.repeat(numbers, [len(example.labels) for example in task.train])
        numbered = list(zip(numbers, task.train, strict=True))
        self.tasks = [
            replace(
                task,
                train=[example for number, example in numbered if number != fold],
                validation=[example for number, example in numbered if number == fold],
            )
            for fold in range(count)
        ]

    def merged(self, held_out: list[Tensor]) -> Tensor:
        """Put each fold's logits for its own examples in the order of the training file."""
        merged = torch.empty(len(self._of_labels), held_out[0].shape[1])
        for fold, logits in enumerate(held_out):
            merged[self._of_labels == fold] = logits
        return merged
