"""Masked language modelling: predict the original token at each target."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pretrain.arrays import IGNORED
from pretrain.data.collate import Targets
from pretrain.data.rows import Rows
from pretrain.metrics import Metrics, Totals
from pretrain.model.architectures import transformed
from pretrain.model.fused_loss import vocabulary_loss
from pretrain.objectives.base import Loss, Objective


class MLMLoss(Loss):
    """The first loss of every objective. Its head is the Hugging Face model's own."""

    name = "mlm"
    takes_padding = True

    @classmethod
    def targets(cls, rows: Rows) -> Targets:
        return Targets.at(rows["labels"])

    def forward(self, hf_model: Any, states: Tensor, labels: Tensor) -> dict[str, Tensor]:
        decoder = hf_model.get_output_embeddings()
        read = transformed(hf_model, states)
        sums = vocabulary_loss(
            read, decoder.weight, decoder.bias, labels, self.kernels, self.sample
        )
        return {"loss": sums[0], "correct": sums[1]}

    @classmethod
    def key(cls, quantity: str) -> str:
        return quantity

    @classmethod
    def metrics(cls, totals: Totals) -> Metrics:
        return super().metrics(totals) or {"loss": 0.0, "accuracy": 0.0}

    @classmethod
    def summary_line(cls, metrics: Metrics) -> None:
        """Return no line, since the summary opens with this loss."""

    @classmethod
    def caption(cls, row: Rows, position: int, token: Callable[[int], str]) -> str:
        return "" if row["labels"][position] == IGNORED else token(row["labels"][position])


class MLM(Objective):
    own_losses = (MLMLoss,)
    plain = True


PLAIN_MLM = MLM("mlm")
