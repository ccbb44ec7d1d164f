"""Guessing the blanks in a text."""

import re
from typing import Any

import torch

from pretrain.errors import require
from pretrain.model.architectures import longest_row


@torch.no_grad()
def fill_blanks(model: Any, tokenizer: Any, text: str, top_k: int) -> list[list[tuple[str, float]]]:
    """The likeliest tokens for each blank, with their probabilities, in one pass over the text."""
    require(tokenizer.mask_token, f"The tokenizer {tokenizer.name_or_path} has no mask token.")
    # `[MASK]` works for every model, whatever its own mask token.
    marked = re.sub(r"\[MASK\]", lambda _: tokenizer.mask_token, text, flags=re.IGNORECASE)
    input_ids = tokenizer(marked, return_tensors="pt", verbose=False)["input_ids"]
    blanks = input_ids[0] == tokenizer.mask_token_id
    require(blanks.any(), "The text has no blank. Write [MASK] for each token to guess.")
    limit = min(tokenizer.model_max_length, longest_row(model.config))
    require(
        len(blanks) <= limit,
        f"The text has {len(blanks)} tokens and the model reads at most {limit}. Shorten it.",
    )
    probabilities = model.eval()(input_ids=input_ids).logits[0, blanks].softmax(dim=-1)
    best = probabilities[:, : len(tokenizer)].topk(min(top_k, len(tokenizer)))
    return [
        [(tokenizer.decode([i]).strip(), p) for i, p in zip(ids, chances, strict=True)]
        for ids, chances in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]
