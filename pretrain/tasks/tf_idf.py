"""The classifier that needs no encoder: a linear SVM on TF-IDF features, tuned on the task."""

from dataclasses import replace
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import LinearSVC
from torch import Tensor

from pretrain.metrics import Metrics
from pretrain.tasks.examples import Example
from pretrain.tasks.holdout import folds_by_class
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.linear import fitted_examples, linear_logits

_HASHES = 1 << 30  # for the unigrams. The bigrams' follow, so that no vocabulary need be held.
_MOST_WEIGHTS = 10_000_000
_FOLDS, _MOST_TUNING_LABELS = 3, 5000


class _Choice(NamedTuple):
    bigrams: bool
    cost: float  # of a mistake, which scikit-learn calls C
    class_weight: str | None


class TfIdf:
    def __init__(self, task: Task) -> None:
        """Choose the features, the cost and the classes' weights by cross-validation."""
        self._task = task
        sample = fitted_examples(task, _MOST_TUNING_LABELS)
        counts, folds = self._counts(sample), folds_by_class(sample, type(task), _FOLDS)
        choices = [_Choice(*each) for each in product((True, False), (0.5, 5), (None, "balanced"))]
        self._choice = choices[0]
        if len(set(folds)) > 1:
            self._choice = max(
                choices, key=lambda c: self._cross_validated(sample, counts, folds, c)
            )

    def logits(self, scored: list[Example]) -> Tensor:
        """Fit the training examples, and return the margins for the labels of `scored`."""
        examples = fitted_examples(self._task)
        return self._fitted(examples, self._counts(examples), self._counts(scored), self._choice)

    def _cross_validated(
        self, examples: list[Example], counts: Any, folds: list[int], choice: _Choice
    ) -> float:
        of_rows = np.repeat(folds, [len(example.labels) for example in examples])
        logits = torch.empty(len(of_rows), len(self._task.labels))
        for fold in set(folds):
            others = [each for each, own in zip(examples, folds, strict=True) if own != fold]
            held_out = of_rows == fold
            logits[held_out] = self._fitted(others, counts[~held_out], counts[held_out], choice)
        task = replace(self._task, validation=examples)
        return task.scores(task.by_example(examples, logits))[task.leading_metric]

    def _counts(self, examples: list[Example]) -> Any:
        """Return a sparse matrix of counts, with a row for each label."""
        hasher = FeatureHasher(_HASHES, input_type="string", dtype=np.float32, alternate_sign=False)

        def hashed(bigrams: bool) -> Any:
            rows = chain.from_iterable(map(self._task.tf_idf_features, examples))
            return hasher.transform([f for f in row if ("\t" in f) == bigrams] for row in rows)

        return sparse.hstack([hashed(False), hashed(True)], format="csr")

    def _fitted(self, examples: list[Example], counts: Any, scored: Any, choice: _Choice) -> Tensor:
        used = counts.indices if choice.bigrams else counts.indices[counts.indices < _HASHES]
        hashes, frequencies = np.unique(used, return_counts=True)
        most = _MOST_WEIGHTS // len(self._task.labels)
        kept = np.sort(hashes[np.argsort(-frequencies, kind="stable")[:most]])
        weighting = TfidfTransformer(sublinear_tf=True)
        features = weighting.fit_transform(_columns(counts, kept))
        svm = LinearSVC(C=choice.cost, class_weight=choice.class_weight, random_state=0)
        scored = weighting.transform(_columns(scored, kept))
        return linear_logits(self._task, examples, features, scored, svm)


def _columns(counts: Any, kept: Any) -> Any:
    """Select sorted columns. scipy's own indexing would take memory for every possible hash."""
    places = kept.searchsorted(counts.indices).clip(max=len(kept) - 1).astype(np.int32)
    parts = counts.data * (kept[places] == counts.indices), places, counts.indptr.astype(np.int32)
    selected = sparse.csr_matrix(parts, shape=(counts.shape[0], len(kept)))
    selected.eliminate_zeros()
    return selected


def tf_idf_scores(task: Task) -> Metrics:
    """Score the baseline on the validation examples."""
    return task.scores(task.by_example(task.validation, TfIdf(task).logits(task.validation)))
