"""Averaging a continued model with the one that it started from (Wortsman et al., 2022).

The average keeps most of what the run taught about its domain, and brings back much of what it
forgot. Checkpoints hold the trained weights, so only the export is averaged.
"""

import logging
from collections.abc import Callable

import torch

from pretrain.metrics import Metrics
from pretrain.objectives.model import MaskedLM

logger = logging.getLogger(__name__)


class StartingWeights:
    def __init__(self, model: MaskedLM, share: float) -> None:
        """Copy the weights before any step. A pooler and a new head have no start worth keeping."""
        self._share = share
        self._weights = {
            weight: weight.detach().to("cpu", copy=True)
            for name, weight in model.hf_model.named_parameters()
            if "pooler" not in name and name not in model.new_weights
        }

    @torch.no_grad()
    def mix_in(
        self, score: Callable[[], Metrics], before: float | None, after: float
    ) -> Metrics | None:
        """Average the weights and return their score, unless that does harm. Every rank calls this.

        `before` and `after` are the held-out losses of the two models. After a long run they lie in
        different valleys, and the average is worse than the mean of those.
        """
        trained = {weight: weight.detach().to("cpu", copy=True) for weight in self._weights}
        for weight, start in self._weights.items():
            weight.lerp_(start.to(weight.device), self._share)
        if (mixed := score())["loss"] <= after + self._share * ((before or after) - after):
            return mixed
        logger.info("The weights are too far from their start to be averaged with it.")
        for weight, own in trained.items():
            weight.copy_(own)
        return None
