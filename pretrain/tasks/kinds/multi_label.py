"""Any number of labels for a sentence or a pair of them. Each is a decision of its own."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pretrain.errors import require
from pretrain.metrics import Metrics
from pretrain.tasks.auc import RankedLabel, mean_auc
from pretrain.tasks.consensus import TF_IDF_WEIGHT, trust_in
from pretrain.tasks.examples import (
    BETWEEN_LABELS,
    LIST_SEPARATORS,
    Example,
    checked_classes,
    items_of,
    label_counts,
    label_of,
    sorted_labels,
    spelt,
    standard_form,
    warn_of_odd_classes,
)
from pretrain.tasks.kinds.base import Decision, Labelled, Splits
from pretrain.tasks.kinds.sentences import Sentences, shown_text

_BRACKETED = re.compile(r"(?:set(?=\(\)))?[\[({]((?!.*\)\s*[,;|]\s*\().*)[\])}]", re.DOTALL)
_NUMBERS = re.compile(r"(?:(?:-?[\d.]++|True|False)[\s,]*+)++")
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_LOGIT_AT_THE_MARGIN = 3.0  # of an SVM: a probability of 95%

logger = logging.getLogger(__name__)


class MultiLabel(Sentences):
    problem_type = "multi_label_classification"
    pipeline = '"text-classification", {model!r}, truncation=True, top_k=None'
    has_confusions = is_perturbed = False
    unused_settings: ClassVar = {"task.positive_label": "each label is a decision of its own"}

    @classmethod
    def label(cls, value: Any, field: str, place: str) -> str:
        """Read a list of labels. An empty cell or list means that no label applies."""
        require(
            value is not None and value == value,
            f"{place}: {field!r} is missing. For no labels, write [].",
        )
        items = value if isinstance(value, list) else [value]
        if isinstance(value, str):
            bracketed = _BRACKETED.fullmatch(value.strip())
            inside = bracketed[1].strip() if bracketed else value
            if bracketed and inside.startswith(("'", '"')):
                items = items_of(f"[{inside}]", field, place)
            elif bracketed and _NUMBERS.fullmatch(inside):  # NumPy writes [0. 1.]
                items = [each.removesuffix(".") for each in inside.replace(",", " ").split()]
            else:
                items = re.split(LIST_SEPARATORS, inside)
        return BETWEEN_LABELS.join(
            label_of(item, field, place) for item in items if str(item).strip()
        )

    @classmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        name, splits = super().identified(splits)
        lists = [_apart(e.labels[0]) for split in splits for e in split if e.labels[0]]
        # Lists of one length, with only 0 and 1 in them, have a place for each label.
        are_flags = len(lengths := set(map(len, lists))) == 1 and lengths != {1}
        if (
            all(standard_form(label) in _FLAGS for labels in lists for label in labels)
            and not are_flags
        ):
            require(
                all(len(set(labels)) == len(labels) for labels in lists),
                f"The labels are flags, in lists of {min(lengths, default=0)} to "
                f"{max(lengths, default=0)}. Give every row a flag for each label.",
            )
        are_flags &= all(standard_form(label) in _FLAGS for labels in lists for label in labels)
        if lengths == {1}:
            logger.warning("No example has several labels. Put commas between them, not spaces.")

        def standard(example: Example) -> Example:
            labels = _apart(example.labels[0])
            labels = (
                [str(n) for n, flag in enumerate(labels) if _FLAGS[standard_form(flag)]]
                if are_flags
                else labels
            )
            return example._replace(labels=[BETWEEN_LABELS.join(sorted(set(labels)))])

        return name, [list(map(standard, split)) for split in splits]

    @classmethod
    def classes_of(cls, example: Example) -> list[str]:
        return _apart(example.labels[0])

    def outputs(self, path: Path) -> list[str]:
        train, scored = (
            [example._replace(labels=_apart(example.labels[0])) for example in split]
            for split in (self.train, self.validation)
        )
        classes = checked_classes(train, scored, path)
        warn_of_odd_classes(label_counts(train + scored))
        return sorted_labels(classes)

    def targets(self, examples: list[Example]) -> NDArray[Any]:
        ids = {label: index for index, label in enumerate(self.labels)}
        flags = np.zeros((len(examples), len(ids)), dtype=np.float32)
        for row, example in zip(flags, examples, strict=True):
            row[[ids[label] for label in _apart(example.labels[0]) if label in ids]] = 1
        return flags

    def head_scaling(self) -> tuple[float, list[float]]:
        """Start each label at its frequency, which would otherwise take an epoch to learn."""
        counts = label_counts([e._replace(labels=_apart(e.labels[0])) for e in self.train])
        odds = [(counts[each] + 1) / (len(self.train) - counts[each] + 1) for each in self.labels]
        return 1.0, np.log(odds).tolist()

    def class_shifts(self) -> list[float]:
        return [0.0]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        summed = binary_cross_entropy_with_logits(logits[:, 0], labels, reduction="sum")
        return summed / len(self.labels)

    def soft_targets(self, examples: list[Example]) -> NDArray[Any]:
        return self.targets(examples)

    def student_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.loss(logits, targets)

    def consensus(self, logits: Tensor, margins: Tensor) -> Tensor:
        counted = _LOGIT_AT_THE_MARGIN * (margins - margins.mean(dim=0)) + logits.mean(dim=0)
        return logits.lerp(counted, TF_IDF_WEIGHT * trust_in(len(self.train)))

    def predictions(self, logits: Tensor) -> list[list[Any]]:
        rows = zip(self.with_scores(logits), logits[:, 0].numpy(), strict=True)
        return [[RankedLabel.of(BETWEEN_LABELS.join(sorted(row[0][0])), own)] for row, own in rows]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid()

    def averaged(self, of_models: list[Tensor]) -> Tensor:
        return torch.stack(of_models).double().sigmoid().mean(dim=0).logit(1e-15).float()

    def with_scores(self, logits: Tensor) -> list[list[tuple[Any, Any]]]:
        """Return the labels that pass a half, or the threshold, with the likeliest first."""
        chances, order = self.probabilities(logits[:, 0]).sort(descending=True, stable=True)
        applies = logits[:, 0] > 0 if self.threshold is None else chances.double() >= self.threshold
        counts = applies.sum(dim=-1).tolist()
        return [
            [([self.labels[index] for index in ids[:count].tolist()], own[:count].tolist())]
            for ids, own, count in zip(order, chances, counts, strict=True)
        ]

    def as_record(self, example: Example) -> dict[str, Any]:
        return super().as_record(example) | {"label": self.as_labelled(_apart(example.labels[0]))}

    def decisions(self, record: dict[str, Any]) -> Iterator[Decision]:
        """Yield one decision, which weighs as much as its most confident wrong label."""
        given, found = (sorted(map(spelt, record[field])) for field in ("label", "prediction"))
        chances = dict(zip(map(spelt, record["prediction"]), record["score"], strict=True))
        chances |= record.get("probabilities", {})
        errors = (abs((n in given) - float(chances.get(n, 0.5))) for n in {*given} ^ {*found})
        yield Decision(
            shown_text(record), ", ".join(given), ", ".join(found), max(errors, default=0)
        )

    def linear_logits(
        self, examples: list[Example], features: Any, scored: Any, classifier: Any
    ) -> NDArray[Any]:
        margins = [
            classifier.fit(features, flags).decision_function(scored)
            if np.ptp(flags)
            else np.full(scored.shape[0], 2 * flags[0] - 1)
            for flags in self.targets(examples).T
        ]
        return np.stack(margins, axis=1)

    @property
    def metrics(self) -> dict[str, str]:
        titles = {"micro_f1": "Micro F1", "macro_f1": "Macro F1", "accuracy": "Exact match"}
        return titles | ({"auc": "Macro AUC"} if self.metric == "auc" else {})

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        given = [example.labels for example in self.validation]
        real, found = self.labelled(given), self.labelled(predicted)
        scores = {
            "micro_f1": 2 * len(real & found) / max(1, len(real) + len(found)),
            "macro_f1": fmean(
                [each["f1"] for each in self.class_scores(predicted).values()] or [0]
            ),
            "accuracy": fmean(a == b for a, b in zip(given, predicted, strict=True)),
        }
        if self.metric == "auc":
            scores["auc"] = mean_auc(self.targets(self.validation) > 0, predicted)
        return scores

    def labelled(self, labels: list[list[Any]]) -> Labelled:
        return {(number, each) for number, (own,) in enumerate(labels) for each in _apart(own)}


def _apart(labels: str) -> list[str]:
    return labels.split(BETWEEN_LABELS) if labels else []
