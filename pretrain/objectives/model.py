"""The training loss: a stock model's, by a quicker way, and those of an objective's own heads."""

from typing import Any

import torch
from torch import Tensor, nn

from pretrain.arrays import Batch
from pretrain.model.architectures import transform_of
from pretrain.model.attention import Kernels
from pretrain.model.encoder import Encoder
from pretrain.model.fused_loss import vocabulary_loss
from pretrain.model.modernbert import ModernEncoder
from pretrain.objectives.heads import HEADS


class MaskedLM(nn.Module):
    def __init__(self, stock: Any, heads: nn.ModuleDict | None = None) -> None:
        super().__init__()
        self.stock, self.heads = stock, heads or nn.ModuleDict()
        self._transform = transform_of(stock)
        self.use(Kernels())

    def use(self, kernels: Kernels) -> None:
        kind = ModernEncoder if self.stock.config.model_type == "modernbert" else Encoder
        self.final_states = kind(self.stock, kernels)

    def forward(self, batch: Batch) -> Tensor:
        """[6]: the loss and the right guesses for tokens, pairs and boundaries.

        These are sums: the trainer divides by the counts over all ranks. Without targets a loss is
        a zero that still reaches every parameter, as DDP needs.
        """
        states, decoder = self.final_states(batch), self.stock.get_output_embeddings()
        read = self._read_at_targets(states, batch)
        tokens = vocabulary_loss(read, decoder.weight, decoder.bias, batch["answers"])
        others = (
            self.heads[name](states, batch, decoder)
            if name in self.heads and f"{name}_answers" in batch
            else torch.zeros_like(tokens)
            for name in HEADS
        )
        return torch.cat([tokens, *others])

    def target_logits(self, batch: Batch) -> Tensor:
        """[targets, vocabulary], in reading order."""
        read = self._read_at_targets(self.final_states(batch), batch)
        logits: Tensor = self.stock.get_output_embeddings()(read)
        return logits

    def _read_at_targets(self, states: Tensor, batch: Batch) -> Tensor:
        return self._transform(states.index_select(0, batch["target_outputs"]))
