"""A loss for each token of a pair: is it in the other text too?

A small new encoder otherwise never learns to compare two texts. The answer is read from the first
layer, so that the layers above can use it. It is that layer's last dimension, so the loss has no
weights, and a fine-tune can go on with it. The labels follow from the tokens that the model is
shown, so they say nothing of a masked one.
"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import AutoConfig

from pretrain.arrays import IGNORED, Ints
from pretrain.config.train import TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.data.collate import Targets
from pretrain.data.rows import Rows, unset
from pretrain.errors import require
from pretrain.metrics import Metrics
from pretrain.model.encoder import shows_first_layer
from pretrain.model.hf_io import load_config
from pretrain.objectives.base import Loss, Objective, objective_of

NEEDS_A_FIRST_LAYER = "it needs a BERT, RoBERTa, XLM-R or DistilBERT of at least two layers"
_GAIN = 2.0  # from the state, which LayerNorm keeps small, to the logit


def shared_labels(input_ids: Ints, sides: Ints, pairs: Ints) -> Ints:
    """Label each position whose side is above 0. `pairs` numbers each position's pair."""
    tokens = pairs * (input_ids.max() + 1) + input_ids
    in_both = np.intersect1d(tokens[sides == 1], tokens[sides == 2])
    return np.where(sides > 0, np.isin(tokens, in_both), IGNORED)


def pair_numbers(rows: Rows) -> Ints:
    count, length = rows["input_ids"].shape
    numbers: Ints = np.arange(count)[:, None] * length + rows["document_ids"]
    return numbers


def shared_sums(states: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Return the loss and the right answers, summed over the first layer's `states`."""
    logits, counted = _GAIN * states[..., -1].float(), labels != IGNORED
    losses = binary_cross_entropy_with_logits(logits, (labels == 1).float(), reduction="none")
    return {"loss": (losses * counted).sum(), "correct": ((logits > 0).long() == labels).sum()}


class SharedTokensLoss(Loss):
    name = "shared_tokens"
    takes_padding = reads_first_layer = True

    @classmethod
    def targets(cls, rows: Rows) -> Targets:
        sides = rows["sides"] if "sides" in rows else unset(rows, "sides")
        labels = shared_labels(rows["input_ids"], sides, pair_numbers(rows))
        return Targets.at(labels)._replace(are_final=False)

    def forward(self, hf_model: Any, states: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return shared_sums(states, labels)

    @classmethod
    def summary_line(cls, metrics: Metrics) -> tuple[str, str]:
        right = metrics[cls.key("accuracy")]
        return (
            "Shared tokens",
            f"for {right:.1%} of the tokens, the model knows whether the other text has them",
        )


def objective_for(settings: TrainSettings, corpus: Corpus) -> Objective:
    """Return the run's objective, with this loss if the corpus and the model can take it."""
    objective, weight, model = (
        objective_of(settings),
        settings.objective.shared_tokens,
        settings.model,
    )
    lack = None
    if not corpus.train.tokens.has_pairs:
        lack = f"{corpus.train.name} has no pairs (data.pair_field)"
    elif objective.segments > 1:
        lack = f"objective={objective.name} draws pairs of its own"
    elif not shows_first_layer(
        load_config(model.from_pretrained)
        if model.from_pretrained
        else AutoConfig.for_model(model.architecture, num_hidden_layers=model.layers)
    ):
        lack = NEEDS_A_FIRST_LAYER
    require(
        not (lack and weight),
        f"objective.shared_tokens would have no effect: {lack}. Leave it out.",
    )
    if not lack and weight != 0:
        objective.losses[SharedTokensLoss] = weight or 1.0
    return objective
