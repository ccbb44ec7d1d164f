"""A loss that holds a trained model's final states to those that it started with.

It covers every position but the targets, so it holds a sentence's embedding under any pooling.
Masked language modelling alone would undo what an embedding model was trained for.
"""

from typing import Any

import numpy as np
from torch import Tensor

from pretrain.arrays import IGNORED
from pretrain.config.train import TrainSettings
from pretrain.data.collate import Targets
from pretrain.data.rows import PADDING_DOCUMENT, Rows
from pretrain.errors import require, required
from pretrain.metrics import Metrics
from pretrain.objectives.base import Loss


class AnchorLoss(Loss):
    name = "anchor"
    takes_padding = True

    def __init__(self, hf_model: Any) -> None:
        super().__init__(hf_model)
        # The decoder would also move the words that the text lacks, where this loss cannot see it.
        hf_model.get_input_embeddings().requires_grad_(False)

    @classmethod
    def helper_model(cls, options: None, settings: TrainSettings) -> str:
        require(
            not (settings.tokenizer.new_words or settings.tokenizer.replace),
            "recipe=embedding keeps a model's sentence embeddings, and another vocabulary would "
            "change them. To give them up for it, set recipe=adapt.",
        )
        return required(
            settings.model.from_pretrained,
            "The anchor loss of recipe=embedding holds a trained model to its start. Name one with "
            "model.from_pretrained.",
        )

    @classmethod
    def targets(cls, rows: Rows) -> Targets:
        is_held = (rows["document_ids"] != PADDING_DOCUMENT) & (rows["labels"] == IGNORED)
        return Targets.at(np.where(is_held, 0, IGNORED))

    def forward(
        self,
        hf_model: Any,
        states: Tensor,
        labels: Tensor,
        helper: Any,
        helper_states: list[Tensor],
    ) -> dict[str, Tensor]:
        """Return the squared distance of each state from the old one, over its squared length."""
        old = helper_states[0].float()
        drifts = (states - old).square().sum(dim=-1) / old.square().sum(dim=-1).clamp(min=1e-9)
        return {"loss": (drifts * (labels != IGNORED)).sum()}

    @classmethod
    def summary_line(cls, metrics: Metrics) -> tuple[str, str]:
        moved = metrics[cls.key("loss")] ** 0.5
        return "Embeddings", f"a token's final state has moved by {moved:.1%} of its length"
