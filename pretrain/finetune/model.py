"""A stock sentence or token classifier, with a summed loss."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pretrain.arrays import Batch
from pretrain.model.architectures import ARCHITECTURES
from pretrain.model.attention import Kernels
from pretrain.model.encoder import Encoder
from pretrain.model.hf_io import load_classifier, load_config

_USUAL_DROPOUTS = ARCHITECTURES["bert"].dropouts


class Classifier(nn.Module):
    def __init__(self, name: str, labels: list[str], of_tokens: bool, dropout: float) -> None:
        super().__init__()
        config = load_config(name)
        family = ARCHITECTURES.get(config.model_type)
        rates = family.dropouts if family else _USUAL_DROPOUTS
        config.update({rate: dropout for rate in rates if hasattr(config, rate)})
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: index for index, label in enumerate(labels)}
        config.problem_type = None if of_tokens else "single_label_classification"
        self.stock: Any = load_classifier(name, of_tokens, config)
        self._of_tokens = of_tokens
        ordinary = not getattr(config, "is_decoder", False)
        quick = config.model_type == "bert" and ordinary and not of_tokens
        self._encoder = Encoder(self.stock, Kernels()) if quick else None

    def forward(self, batch: Batch) -> Tensor:
        logits = self.logits(batch).flatten(0, 1).float()
        return cross_entropy(logits, batch["labels"].flatten(), reduction="sum")

    def logits(self, batch: Batch) -> Tensor:
        """[rows, slots, labels]. A sentence has one slot."""
        if self._encoder:
            stock, first_states = self.stock, self._encoder(_read_at_first_slot(batch))[:, None]
            logits: Tensor = stock.classifier(stock.dropout(stock.bert.pooler(first_states)))
        else:
            logits = self.stock(**{name: batch[name] for name in batch.keys() - {"labels"}}).logits
        return logits if self._of_tokens else logits[:, None]


def _read_at_first_slot(batch: Batch) -> Batch:
    """For the encoder's fast path, whose last layer then works on `[CLS]` alone."""
    (count, length), device = batch["input_ids"].shape, batch["input_ids"].device
    rows = torch.arange(count, device=device)
    return batch | {
        "position_ids": torch.arange(length, device=device).expand(count, -1),
        "document_ids": batch["attention_mask"] - 1,
        "outputs": rows * length,
        "output_grid": torch.zeros_like(rows)[:, None],
        "output_places": rows,
    }
