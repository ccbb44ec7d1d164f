"""The part of the vocabulary that a step's softmax is computed over.

Like a row's mask, it is a function of the seed and the step, so every rank draws the same one.
"""

import numpy as np
import torch
from scipy.optimize import brentq

from pretrain.arrays import Batch, Ints
from pretrain.seeding import key

_FREQUENCY_POWER = 0.75  # under 1, so that the weight of a rare token stays moderate
_EVEN_SHARE = 0.1  # a trained model also predicts tokens that this corpus lacks


class VocabularySampler:
    def __init__(self, counts: Ints, size: int, seed: int) -> None:
        """Set each token's chance, so that the chances add up to `size`. Frequent tokens have 1."""
        weights = (counts + 1.0) ** _FREQUENCY_POWER
        weights += _EVEN_SHARE * weights.mean()
        scale = brentq(lambda s: (s * weights).clip(max=1).sum() - size, 0, 1 / weights.min())
        self._chances, self._seed = (scale * weights).clip(max=1), seed
        self._chances[counts.argmax()] = 1  # so that no sample is empty

    def __call__(self, step: int) -> Batch:
        """Return the step's token ids, and the log of the chance that each had to be drawn."""
        generator = np.random.default_rng(key(self._seed, "vocabulary", step))
        ids = np.flatnonzero(generator.random(len(self._chances)) < self._chances)
        log_chances = np.log(self._chances[ids], dtype=np.float32)
        return {"sampled_ids": torch.from_numpy(ids), "log_chances": torch.from_numpy(log_chances)}
