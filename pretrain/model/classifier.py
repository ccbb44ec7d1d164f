"""A stock classifier's or tagger's logits, computed by `Encoder` where its family allows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pretrain.arrays import Batch
from pretrain.model.architectures import architecture_of
from pretrain.model.attention import Kernels
from pretrain.model.encoder import Encoder

Logits = Callable[[Batch], Tensor]  # from padded rows to [rows, positions, outputs]


def text_logits(hf_model: Any) -> Logits:
    """Return a classifier's logits at one position a row. Only [CLS] passes the last layer."""
    head = _fast_head(hf_model)
    if not head:
        return lambda batch: _by_own_forward(hf_model, batch)[:, None]
    encoder = Encoder(hf_model, Kernels())
    return lambda batch: head(hf_model, encoder.at_cls(_laid_out(batch))[:, None])[:, None]


def token_logits(hf_model: Any) -> Logits:
    if not _fast_head(hf_model):
        return lambda batch: _by_own_forward(hf_model, batch)
    encoder = Encoder(hf_model, Kernels())
    return lambda batch: hf_model.classifier(hf_model.dropout(encoder.everywhere(_laid_out(batch))))


def _fast_head(hf_model: Any) -> Callable[[Any, Tensor], Tensor] | None:
    config = hf_model.config
    return None if getattr(config, "is_decoder", False) else architecture_of(config).classify


def _by_own_forward(hf_model: Any, batch: Batch) -> Tensor:
    logits: Tensor = hf_model(**{key: batch[key] for key in batch.keys() - {"labels"}}).logits
    return logits


def _laid_out(batch: Batch) -> Batch:
    ids = batch["input_ids"]
    positions = torch.arange(ids.shape[1], device=ids.device)[None]
    if ids.is_cpu and batch["attention_mask"].all():  # on a GPU, asking would stall
        return batch | {"position_ids": positions}
    return batch | {"position_ids": positions, "document_ids": batch["attention_mask"] - 1}
