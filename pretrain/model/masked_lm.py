"""The training loss: a stock BERT's, with the prediction head run on targets only."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import BertForMaskedLM

from pretrain.masking.masker import IGNORED
from pretrain.model.attention import attention_bias


class Outcome(NamedTuple):
    """Sums over the targets, not means: the loop divides by the count across all ranks."""

    loss: Tensor
    correct: Tensor


class MaskedLM(nn.Module):
    def __init__(self, stock: BertForMaskedLM) -> None:
        super().__init__()
        self.stock = stock

    def forward(self, batch: dict[str, Tensor]) -> Outcome:
        # Without targets the sum is a zero that still reaches every parameter, as DDP needs.
        logits = self.target_logits(batch)
        answers = batch["labels"][batch["labels"] != IGNORED]
        return Outcome(
            loss=cross_entropy(logits.float(), answers, reduction="sum"),
            correct=(logits.detach().max(dim=-1).indices == answers).sum(),
        )

    def target_logits(self, batch: dict[str, Tensor]) -> Tensor:
        """[targets, vocabulary], in reading order."""
        states = self.stock.bert(
            input_ids=batch["input_ids"],
            position_ids=batch["position_ids"],
            attention_mask=attention_bias(batch["document_ids"], self.stock.dtype),
        ).last_hidden_state
        logits: Tensor = self.stock.cls(states[batch["labels"] != IGNORED])
        return logits
