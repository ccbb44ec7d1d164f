"""SpanBERT's boundary objective: a span's tokens are predicted from the two positions around it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pretrain.arrays import IGNORED, runs
from pretrain.data.collate import Targets
from pretrain.data.rows import Examples, Rows
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import Masked
from pretrain.metrics import Metrics
from pretrain.model.fused_loss import vocabulary_loss
from pretrain.objectives.base import Loss, Objective
from pretrain.objectives.mlm import MLMLoss

LONGEST_SPAN = 15  # a span's later tokens are left out
_PLACE_WIDTH = 200
_SIDES = ("left_slots", "right_slots")  # at a target: the positions on either side of its span


class BoundaryLoss(Loss):
    """The boundary loss. Its head shares the decoder's weights, and has a bias of its own."""

    name = "boundary"
    shares_decoder = takes_padding = True

    def __init__(self, hf_model: Any) -> None:
        super().__init__(hf_model)
        width, decoder = hf_model.config.hidden_size, hf_model.get_output_embeddings()
        self.places = nn.Embedding(LONGEST_SPAN, _PLACE_WIDTH)
        self.transform = nn.Sequential(
            *(
                module
                for inputs in (2 * width + _PLACE_WIDTH, width)
                for module in (nn.Linear(inputs, width), nn.GELU(), nn.LayerNorm(width, eps=1e-12))
            )
        )
        start = torch.zeros(len(decoder.weight)) if decoder.bias is None else decoder.bias
        self.bias = nn.Parameter(start.detach().clone())

    @classmethod
    def targets(cls, rows: Rows) -> Targets:
        inside = np.flatnonzero(rows[_SIDES[0]] != IGNORED)
        row_starts = inside - inside % rows["labels"].shape[1]
        left, right = (row_starts + rows[side].ravel()[inside] for side in _SIDES)
        labels = rows["labels"].ravel()[inside]
        return Targets([left, right], {"labels": labels, "places": inside - left - 1})

    def forward(
        self, hf_model: Any, left: Tensor, right: Tensor, labels: Tensor, places: Tensor
    ) -> dict[str, Tensor]:
        read = self.transform(torch.cat([left, right, self.places(places)], dim=-1))
        weight = hf_model.get_output_embeddings().weight
        sums = vocabulary_loss(read, weight, self.bias, labels, self.kernels, self.sample)
        return {"loss": sums[0], "correct": sums[1]}

    @classmethod
    def summary_line(cls, metrics: Metrics) -> tuple[str, str]:
        return "Boundaries", f"loss {metrics['boundary_loss']:.3f}"

    @classmethod
    def caption(cls, row: Rows, position: int, token: Callable[[int], str]) -> str:
        left, right = (row[side][position] for side in _SIDES)
        return "" if left == IGNORED else f", as do positions {left} and {right}"


class SpanBoundaries(Objective):
    own_losses = (MLMLoss, BoundaryLoss)

    def rows(self, examples: Examples, masked: Masked, length: int, ids: Vocabulary) -> Rows:
        """Add each span's boundaries. A span that touches [CLS] or [SEP] is left out."""
        rows = super().rows(examples, masked, length, ids)
        shape, text = rows["labels"].shape, rows["original_ids"].ravel()
        targets = rows["labels"].ravel() != IGNORED
        # A row begins with [CLS] and ends with [SEP] or padding, so no span runs into the next.
        starts, sizes = runs(np.diff(targets, prepend=True))
        left, right = np.repeat(starts - 1, sizes), np.repeat(starts + sizes, sizes)
        counted = targets & (np.arange(len(text)) - left <= LONGEST_SPAN)
        counted &= (text[left] != ids.cls_id) & (text[right % len(text)] != ids.sep_id)
        return rows | {
            side: np.where(counted, positions % length, IGNORED).reshape(shape)
            for side, positions in zip(_SIDES, (left, right), strict=True)
        }
