"""Trying a model on a text: predicting its masks, or with UniLM continuing it a mask at a time."""

import re
from typing import Any

import numpy as np
import torch

from pretrain.arrays import Ints
from pretrain.config.commands import GenerateSettings
from pretrain.data.rows import unset
from pretrain.errors import require
from pretrain.masking.documents import Vocabulary
from pretrain.model.architectures import longest_row
from pretrain.objectives.base import objective_named
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.objectives.model import MaskedLM
from pretrain.objectives.unilm import Mode, in_modes
from pretrain.seeding import key
from pretrain.tokenization.backend import text_tokenizer


@torch.no_grad()
def fill_masks(model: Any, tokenizer: Any, text: str, top_k: int) -> list[list[tuple[str, float]]]:
    """Return the likeliest tokens for each mask, with their probabilities, from one pass."""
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


@torch.no_grad()
def continuation(hf_model: Any, tokenizer: Any, text: str, settings: GenerateSettings) -> Ints:
    """Write tokens until the closing [SEP], `max_tokens`, or the length of the training rows."""
    training = getattr(hf_model.config, "pretraining", {})
    require(
        objective_named(training.get("objective", "mlm")).generates,
        f"{settings.model.from_pretrained} was not trained with objective=unilm, so it cannot "
        "write text. Train with +experiment=unilm, or use fill.",
    )
    vocabulary, mode = Vocabulary.from_tokenizer(tokenizer), Mode[settings.mode.upper()]
    given = text_tokenizer(tokenizer).encode(text, add_special_tokens=False).ids
    require(given, "text is empty. Give the words to continue.")
    stops = [vocabulary.sep_id] if mode == Mode.SEQ2SEQ else []
    source, limit = [vocabulary.cls_id, *given, *stops], training["row_length"]
    require(
        len(source) < limit,
        f"The text has {len(source)} tokens and the model reads at most {limit}. Shorten it.",
    )
    allowed = torch.tensor([*vocabulary.ordinary_ids, *stops])
    model = MaskedLM(hf_model).eval()
    generator = torch.Generator().manual_seed(key(settings.seed, "generate"))
    written: list[int] = []
    while len(written) < min(settings.max_tokens, limit - len(source)):
        rows = {"input_ids": np.array([[*source, *written, vocabulary.mask_id]])}
        rows["position_ids"] = np.arange(rows["input_ids"].size)[None]
        rows["token_type_ids"] = (rows["position_ids"] >= len(source)) * len(stops)
        rows["document_ids"], rows["labels"] = 0 * rows["input_ids"], unset(rows, "labels")
        rows["labels"][0, -1] = 0  # marks the position to read
        batch = PLAIN_MLM.collate(in_modes(rows, np.array([mode])))
        logits = model.target_logits(batch)[0, allowed]
        if settings.temperature:
            chances = ((logits.double() - logits.max()) / settings.temperature).softmax(dim=0)
            token = int(allowed[torch.multinomial(chances, 1, generator=generator)])
        else:
            token = int(allowed[logits.argmax()])
        if token in stops:
            break
        written.append(token)
    return np.array(written, dtype=np.int64)
