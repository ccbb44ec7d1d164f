"""The soft labels that a fine-tuned model and TF-IDF together give to unlabelled texts."""

import torch
from torch import Tensor

TF_IDF_WEIGHT = 0.4
_SHARPNESS = 3.0  # the spread of the labels' logits
_ENOUGH_EXAMPLES = 200
_PRIOR_EXAMPLES = 20  # of each class
_BALANCING_ROUNDS = 30


def trust_in(examples: int) -> float:
    """Return a weight that reaches 1 with enough examples. From few, TF-IDF learns little."""
    return min(1.0, examples / _ENOUGH_EXAMPLES)


def class_consensus(logits: Tensor, margins: Tensor, shares: Tensor, examples: int) -> Tensor:
    """Return a sharpened mix of both classifiers' logits. `shares` are the labelled classes'.

    From few examples, the model may give one class to most texts. So the fewer they are, the more
    the classes keep their shares.
    """
    own, counted, trust = _standardised(logits), _standardised(margins), trust_in(examples)
    # An SVM leans to the common classes, so the model alone decides how common each is.
    counted += own.mean(dim=0) - counted.mean(dim=0)
    mixed = own.lerp(counted, TF_IDF_WEIGHT * trust)
    agreed, offsets = _SHARPNESS * _standardised(mixed), torch.zeros_like(shares)
    # A few examples say little of the true shares, so those are drawn toward equal ones.
    shares = (examples * shares + _PRIOR_EXAMPLES) / (examples + _PRIOR_EXAMPLES * len(shares))
    for _ in range(_BALANCING_ROUNDS if trust < 1 else 0):
        found = (agreed + offsets).softmax(dim=1).mean(dim=0)
        offsets += (shares / found.clamp(min=1e-30)).log()
    return agreed + (1 - trust) * offsets


def _standardised(logits: Tensor) -> Tensor:
    """Scale logits so that they vary by 1 from text to text."""
    centred = logits - logits.mean(dim=1, keepdim=True)
    return centred / (centred - centred.mean(dim=0)).square().mean().sqrt().clamp(min=1e-3)
