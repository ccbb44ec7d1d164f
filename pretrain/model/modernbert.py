"""ModernBERT: a new one's config, and its stock encoder under this project's attention mask."""

import math
from typing import Any

import torch
from torch import Tensor

from pretrain.arrays import Batch
from pretrain.config.train import ModelSettings
from pretrain.errors import require
from pretrain.model.attention import Kernels, attention_mask


def new_config(shape: ModelSettings, tokenizer: Any) -> dict[str, Any]:
    return {
        # Its feed-forward layer is gated, so two thirds of the width give as many parameters.
        "intermediate_size": 16 * math.ceil(shape.width / 6),
        "classifier_pooling": "mean",  # as in the published models
        **dict.fromkeys(["bos_token_id", "cls_token_id"], tokenizer.cls_token_id),
        **dict.fromkeys(["eos_token_id", "sep_token_id"], tokenizer.sep_token_id),
    }


class ModernEncoder:
    def __init__(self, hf_model: Any, kernels: Kernels) -> None:
        """Wrap the stock encoder. `train.compile` leaves it as it is, and compiles the loss."""
        require(not kernels.by_document, "train.attention=varlen is not available for ModernBERT.")
        if kernels.recompute:
            hf_model.gradient_checkpointing_enable({"use_reentrant": False})
        self._hf_model = hf_model

    def __call__(self, batch: Batch) -> Tensor:
        """Return the final states at the batch's outputs, as [outputs, width]."""
        dtype, positions = self._hf_model.dtype, batch["position_ids"]
        full = attention_mask(batch, dtype)
        # A mask of ours replaces the stock sliding window, so it has to hold one too.
        queries, keys = positions[:, None, :, None], positions[:, None, None, :]
        window = self._hf_model.config.sliding_window
        far = (keys > queries + window) | (keys < queries - window)
        near = torch.zeros_like(far, dtype=dtype) if full is None else full
        states: Tensor = self._hf_model.base_model(
            input_ids=batch["input_ids"],
            position_ids=positions,
            attention_mask={
                "full_attention": full,
                "sliding_attention": near.masked_fill(far, torch.finfo(dtype).min),
            },
        ).last_hidden_state
        return states.flatten(0, 1).index_select(0, batch["outputs"])
