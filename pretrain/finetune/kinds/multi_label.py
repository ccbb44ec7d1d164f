"""Any number of labels for a sentence or a pair of them. Each is a decision of its own."""

import re
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pretrain.errors import require
from pretrain.finetune.examples import (
    LIST_SEPARATORS,
    Example,
    checked_classes,
    in_order,
    items_of,
    label_counts,
    label_of,
    warn_of_odd_classes,
)
from pretrain.finetune.kinds.base import Labelled, Splits
from pretrain.finetune.kinds.sentences import Sentences
from pretrain.metrics import Metrics

_BETWEEN = "\x1f"  # an example's labels are one string, as other kinds have one for [CLS]


class MultiLabel(Sentences):
    problem_type = "multi_label_classification"
    pipeline = '"text-classification", {model!r}, truncation=True, top_k=None'

    @classmethod
    def label(cls, value: Any, field: str, place: str) -> str:
        """An empty cell or list means that no label applies."""
        require(
            value is not None and value == value,
            f"{place}: {field!r} is missing. For no labels, write [].",
        )
        if isinstance(value, str) and not re.match(r"""\s*\[\s*(['"\]]|[-\d\s]+\])""", value):
            items = re.split(LIST_SEPARATORS, re.sub(r"^\s*\[(.*)\]\s*$", r"\1", value))
        else:
            items = items_of(value, field, place) if isinstance(value, str | list) else [value]
        return _BETWEEN.join(label_of(item, field, place) for item in items if str(item).strip())

    @classmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        name, splits = super().identified(splits)
        lists = [_apart(example.labels[0]) for split in splits for example in split]
        # Lists of one length, with only 0 and 1 in them, have a place for each label.
        are_flags = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
        are_flags &= all(label in ("0", "1") for labels in lists for label in labels)

        def standard(example: Example) -> Example:
            labels = _apart(example.labels[0])
            labels = (
                [str(n) for n, flag in enumerate(labels) if flag == "1"] if are_flags else labels
            )
            return example._replace(labels=[_BETWEEN.join(sorted(set(labels)))])

        return name, [list(map(standard, split)) for split in splits]

    def outputs(self, path: Path) -> list[str]:
        train, scored = (
            [example._replace(labels=_apart(example.labels[0])) for example in split]
            for split in (self.train, self.validation + self.test)
        )
        classes = checked_classes(train, scored, path)
        warn_of_odd_classes(label_counts(train + scored))
        return in_order(classes)

    def targets(self, examples: list[Example]) -> NDArray[Any]:
        ids = {label: index for index, label in enumerate(self.labels)}
        flags = np.zeros((len(examples), len(ids)), dtype=np.float32)
        for row, example in zip(flags, examples, strict=True):
            row[[ids[label] for label in _apart(example.labels[0]) if label in ids]] = 1
        return flags

    def head_scaling(self) -> tuple[float, list[float]]:
        """Each label starts at its frequency. From a half, the first epoch goes on finding that."""
        counts = label_counts([e._replace(labels=_apart(e.labels[0])) for e in self.train])
        odds = [(counts[each] + 1) / (len(self.train) - counts[each] + 1) for each in self.labels]
        return 1.0, np.log(odds).tolist()

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        summed = binary_cross_entropy_with_logits(logits[:, 0], labels, reduction="sum")
        return summed / len(self.labels)

    def predictions(self, logits: Tensor) -> list[list[Any]]:
        return [[_BETWEEN.join(sorted(row[0][0]))] for row in self.with_scores(logits)]

    def with_scores(self, logits: Tensor) -> list[list[tuple[Any, Any]]]:
        """The labels with a probability over a half, the likeliest first."""
        chances, order = logits[:, 0].float().sigmoid().sort(descending=True, stable=True)
        counts = (logits[:, 0] > 0).sum(dim=-1).tolist()
        return [
            [([self.labels[index] for index in ids[:count].tolist()], own[:count].tolist())]
            for ids, own, count in zip(order, chances, counts, strict=True)
        ]

    @property
    def metrics(self) -> dict[str, str]:
        return {"micro_f1": "Micro F1", "macro_f1": "Macro F1", "accuracy": "Exact match"}

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        given = [example.labels for example in self.validation]
        real, found = self.labelled(given), self.labelled(predicted)
        return {
            "micro_f1": 2 * len(real & found) / max(1, len(real) + len(found)),
            "macro_f1": fmean(
                [each["f1"] for each in self.class_scores(predicted).values()] or [0]
            ),
            "accuracy": fmean(a == b for a, b in zip(given, predicted, strict=True)),
        }

    def labelled(self, labels: list[list[Any]]) -> Labelled:
        return {(number, each) for number, (own,) in enumerate(labels) for each in _apart(own)}


def _apart(labels: str) -> list[str]:
    return labels.split(_BETWEEN) if labels else []
