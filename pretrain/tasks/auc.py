"""The area under the ROC curve, which needs more of a prediction than its label."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata


class RankedLabel(str):
    """A predicted label that also holds how likely every class is."""

    likelihoods: NDArray[Any]

    @classmethod
    def of(cls, label: str, likelihoods: NDArray[Any]) -> Self:
        ranked = cls(label)
        ranked.likelihoods = likelihoods
        return ranked


def mean_auc(has_class: NDArray[np.bool_], predicted: list[list[Any]]) -> float:
    """Return the mean AUC of each class against the rest. `has_class` is [examples, classes].

    Plain labels, such as the majority baseline's, rank nothing, and so score 0.5.
    """
    divides = np.flatnonzero(has_class.any(axis=0) & ~has_class.all(axis=0))
    if not (len(divides) and isinstance(predicted[0][0], RankedLabel)):
        return 0.5
    likelihoods = np.stack([label.likelihoods for (label,) in predicted])
    # This is Mann and Whitney's U. scikit-learn's checks would take most of a jackknife's time.
    flags, ranks = has_class[:, divides], rankdata(likelihoods[:, divides], axis=0)
    positives = flags.sum(axis=0)
    wins = (ranks * flags).sum(axis=0) - positives * (positives + 1) / 2
    return float(np.mean(wins / positives / (len(flags) - positives)))
