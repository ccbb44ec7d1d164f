"""The training loss: a stock BERT's, by a quicker way."""

from typing import Any

from torch import Tensor, nn

from pretrain.model.batch import Batch
from pretrain.model.encoder import Encoder, Kernels
from pretrain.model.parts import parts_of
from pretrain.model.vocabulary_loss import vocabulary_loss


class MaskedLM(nn.Module):
    def __init__(self, stock: Any, kernels: Kernels | None = None) -> None:
        super().__init__()
        self.stock = stock
        self._parts = parts_of(stock)
        self._encode = Encoder(self._parts, kernels or Kernels())

    def forward(self, batch: Batch) -> Tensor:
        """[2]: the loss and the right guesses, summed: the learner divides by the global count.

        Without targets the loss is a zero that still reaches every parameter, as DDP needs.
        """
        decoder = self._parts.decoder
        return vocabulary_loss(self._states(batch), decoder.weight, decoder.bias, batch["answers"])

    def target_logits(self, batch: Batch) -> Tensor:
        """[targets, vocabulary], in reading order."""
        logits: Tensor = self._parts.decoder(self._states(batch))
        return logits

    def _states(self, batch: Batch) -> Tensor:
        rate = self.stock.config.hidden_dropout_prob if self.training else 0.0
        return self._parts.transform(self._encode(batch, rate))
