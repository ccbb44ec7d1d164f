"""The likeliest sequence of tags in which every entity opens with its B- tag (Viterbi)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretrain.boundaries.entity_tags import Scheme


class ValidTags:
    def __init__(self, labels: list[str]) -> None:
        ids, openers = {label: n for n, label in enumerate(labels)}, Scheme(labels).openers()
        self._all = np.arange(len(labels))
        self._openers = np.array([ids[openers.get(label, label)] for label in labels], dtype=int)
        self._is_inner = self._openers != self._all

    def __call__(self, logits: NDArray[Any]) -> list[int]:
        """Return the index of each word's tag, from one text's logits: [words, tags]."""
        best = logits.argmax(axis=1)
        before = np.append(-1, self._openers[best[:-1]])
        if not len(best) or not (self._is_inner[best] & (before != self._openers[best])).any():
            return list(best.tolist())
        totals, steps = np.where(self._is_inner, -np.inf, logits[0].astype(float)), []
        for own in logits[1:]:
            inside = np.where(totals[self._openers] > totals, self._openers, self._all)
            steps.append(np.where(self._is_inner, inside, totals.argmax()))
            totals = totals[steps[-1]] + own
        path = [int(totals.argmax())]
        for step in reversed(steps):
            path.append(int(step[path[-1]]))
        return path[::-1]
