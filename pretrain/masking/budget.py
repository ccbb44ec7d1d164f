"""Selection of a fixed number of targets in each document."""

import numpy as np

from pretrain.masking.documents import Documents, Flags
from pretrain.seeding import uniform


def select_by_budget(documents: Documents, rate: float) -> Flags:
    """round(rate * length) tokens, and at least one, uniformly without replacement."""
    budgets = np.maximum(1, np.rint(rate * documents.lengths))
    shuffled = np.argsort(documents.owners + uniform(documents.token_keys, "order"), kind="stable")
    targets = np.zeros(len(shuffled), dtype=bool)
    targets[shuffled] = documents.positions < budgets[documents.owners]
    return targets
