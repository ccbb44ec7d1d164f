"""Predicting the masked tokens of a text."""

import re
from typing import Any

import torch

from pretrain.errors import require
from pretrain.model.architectures import longest_row


@torch.no_grad()
def fill_masks(model: Any, tokenizer: Any, text: str, top_k: int) -> list[list[tuple[str, float]]]:
    """The likeliest tokens for each mask, with their probabilities, in one pass over the text."""
    require(tokenizer.mask_token, f"The tokenizer {tokenizer.name_or_path} has no mask token.")
    # `[MASK]` works for every model, whatever its own mask token.
    marked = re.sub(r"\[MASK\]", lambda _: tokenizer.mask_token, text, flags=re.IGNORECASE)
    input_ids = tokenizer(marked, return_tensors="pt", verbose=False)["input_ids"]
    masks = input_ids[0] == tokenizer.mask_token_id
    require(masks.any(), "The text has no mask. Write [MASK] for each token to predict.")
    limit = min(tokenizer.model_max_length, longest_row(model.config))
    require(
        len(masks) <= limit,
        f"The text has {len(masks)} tokens and the model reads at most {limit}. Shorten it.",
    )
    probabilities = model.eval()(input_ids=input_ids).logits[0, masks].softmax(dim=-1)
    best = probabilities[:, : len(tokenizer)].topk(min(top_k, len(tokenizer)))
    return [
        [(tokenizer.decode([i]).strip(), p) for i, p in zip(ids, chances, strict=True)]
        for ids, chances in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]
