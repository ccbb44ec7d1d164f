"""A number for a sentence or a pair of them, such as a similarity or a rating."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import pearsonr, spearmanr
from sklearn.linear_model import Ridge
from torch import Tensor

from pretrain.errors import require
from pretrain.metrics import Metrics
from pretrain.tasks.consensus import TF_IDF_WEIGHT, trust_in
from pretrain.tasks.examples import Example, is_empty, text_of
from pretrain.tasks.kinds.base import OF_CLASSES, Decision, Labelled, Splits
from pretrain.tasks.kinds.sentences import Sentences, shown_text

_LARGEST = 1e15  # so that a square still fits a float32

_SCALING_EXAMPLES = 512
_PLAIN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_DECIMAL_COMMA = r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?"


class Regression(Sentences):
    problem_type = "regression"
    baseline = "mean"
    decision_weight, has_confusions = "Error", False
    is_perturbed, lowest_score = False, -1.0
    unused_settings: ClassVar = dict.fromkeys(OF_CLASSES, "a regression has no classes")

    @classmethod
    def label(cls, value: Any, field: str, place: str) -> str:
        require(not is_empty(value), f"{place}: {field!r} is missing or empty. Give it a number.")
        written = unicodedata.normalize("NFKC", str(value)).strip().replace("\u2212", "-")
        is_list = isinstance(value, list) or written.startswith("[")
        require(
            re.fullmatch(f"{_PLAIN}|{_THOUSANDS}|{_DECIMAL_COMMA}", written),
            f"{place}: {field!r} is {written[:80]!r}, and must be a number, without a unit."
            + (" For lists of labels, set task.kind=multi_label." if is_list else ""),
        )
        return text_of(written, place)

    @classmethod
    def respelt(cls, splits: Splits, are_quoted: bool) -> Splits:
        return splits

    @classmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        name, splits = super().identified(splits)
        return name, list(map(_with_decimal_points, splits))

    @classmethod
    def classes_of(cls, example: Example) -> list[str]:
        return []

    def outputs(self, path: Path) -> list[str]:
        require(self._deviation, f"Every label to train on in {path} is the same number.")
        return ["score"]

    def targets(self, examples: list[Example]) -> NDArray[Any]:
        return _numbers(examples).astype(np.float32)[:, None]

    @cached_property
    def _deviation(self) -> float:
        return float(_numbers(self.train).std())

    def head_scaling(self) -> tuple[float, list[float]]:
        return self._deviation, [self.baseline_prediction()]

    def kept_head_scaling(
        self, predict: Callable[[list[Example]], list[list[Any]]]
    ) -> tuple[float, list[float]]:
        """Fit a line from the head's outputs to the labels. A reranker's run from -11 to 11."""
        sample = self.with_fewer_examples(_SCALING_EXAMPLES).train
        given, found = _numbers(sample), np.ravel(predict(sample))
        if not (np.ptp(given) and np.ptp(found)):
            return 1.0, [float(given.mean() - found.mean())]
        correlation = float(pearsonr(given, found).statistic)
        # A slope near 0 would leave the head too weak to learn.
        slope = math.copysign(max(abs(correlation), 0.5), correlation) * given.std() / found.std()
        return float(slope), [float(given.mean() - slope * found.mean())]

    def class_shifts(self) -> list[float]:
        return [0.0]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the squared error over the labels' variance, so that their unit is irrelevant."""
        return ((logits[..., 0] - labels) / self._deviation).square().sum()

    def soft_targets(self, examples: list[Example]) -> NDArray[Any]:
        return self.targets(examples)

    def student_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.loss(logits, targets)

    def consensus(self, logits: Tensor, margins: Tensor) -> Tensor:
        # Ridge regression shrinks its predictions, so they are given the model's range.
        standard = (margins - margins.mean()) / margins.std(correction=0).clamp(min=1e-9)
        counted = logits.mean() + logits.std(correction=0) * standard
        return logits.lerp(counted, TF_IDF_WEIGHT * trust_in(len(self.train)))

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the numbers themselves, which are what a student learns."""
        return logits

    def predictions(self, logits: Tensor) -> list[list[Any]]:
        return logits.squeeze(dim=-1).tolist()  # a list, from a model with several outputs

    def with_scores(self, logits: Tensor) -> list[list[tuple[Any, Any]]]:
        return [[(number, None) for number in row] for row in self.predictions(logits)]

    def averaged(self, of_models: list[Tensor]) -> Tensor:
        return torch.stack(of_models).mean(dim=0)

    def as_record(self, example: Example) -> dict[str, Any]:
        return super().as_record(example) | {"label": float(example.labels[0])}

    def decisions(self, record: dict[str, Any]) -> Iterator[Decision]:
        given, found = float(record["label"]), float(record["prediction"])
        yield Decision(shown_text(record), f"{given:.6g}", f"{found:.6g}", abs(given - found))

    def linear_logits(
        self, examples: list[Example], features: Any, scored: Any, classifier: Any
    ) -> NDArray[Any]:
        """Fit a ridge regression instead, with a penalty that follows the classifier's."""
        fitted = Ridge(alpha=1 / classifier.C).fit(features, self.targets(examples)[:, 0])
        numbers: NDArray[Any] = fitted.predict(scored)[:, None]
        return numbers

    def baseline_prediction(self) -> float:
        return float(_numbers(self.train).mean())

    @property
    def metrics(self) -> dict[str, str]:
        return {"pearson": "Pearson", "spearman": "Spearman"}

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        """Return the correlations, which are 0 for a constant, and the root mean squared error."""
        given, found = _numbers(self.validation), np.ravel(predicted)
        varies = np.ptp(given) and np.ptp(found)
        return {
            "pearson": float(pearsonr(given, found).statistic) if varies else 0.0,
            "spearman": float(spearmanr(given, found).statistic) if varies else 0.0,
            "rmse": math.sqrt(np.square(given - found).mean()),
        }

    def labelled(self, labels: list[list[Any]]) -> Labelled:
        return set()


def _numbers(examples: list[Example]) -> NDArray[np.float64]:
    return np.array([float(example.labels[0]) for example in examples])


def _with_decimal_points(examples: list[Example]) -> list[Example]:
    """Read 2,615 as the file's other numbers are written, and refuse it if they do not tell."""

    def written_as(pattern: str) -> set[str]:
        return {e.labels[0] for e in examples if re.fullmatch(pattern, e.labels[0])}

    decimal, thousands = written_as(_DECIMAL_COMMA), written_as(_THOUSANDS)
    by_comma, by_point = decimal - thousands, thousands - decimal
    doubtful = (
        written_as(r"[^,]*\.[^,]*") | by_point if by_comma else set() if by_point else decimal
    )
    converted = []
    for example in examples:
        (label,), place = example.labels, example.place
        require(
            label not in doubtful,
            f"{place}: the file does not settle whether {label} has a decimal mark or a thousands "
            "separator. Write all numbers with a decimal point, and without separators.",
        )
        label = label.replace(".", "").replace(",", ".") if by_comma else label.replace(",", "")
        require(abs(float(label)) < _LARGEST, f"{place}: {label} is beyond ±{_LARGEST:.0e}.")
        converted.append(example._replace(labels=[label]))
    return converted
