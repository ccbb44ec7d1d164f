"""Who sees whom."""

import torch
from torch import Tensor


def attention_bias(document_ids: Tensor, dtype: torch.dtype) -> Tensor:
    """[rows, 1, slots, slots]: a slot sees the slots of its own document.

    Additive, because that is the one form that every attention kernel in transformers reads
    correctly. Padding is a document of its own, so no slot is left seeing nothing.
    """
    hidden = document_ids[:, None, :, None] != document_ids[:, None, None, :]
    bias = torch.zeros(hidden.shape, dtype=dtype, device=hidden.device)
    return bias.masked_fill_(hidden, torch.finfo(dtype).min)
