"""The token ids that masking and row layout need to know."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pretrain.arrays import Ints
from pretrain.errors import require

_RESERVED = re.compile(r"\[unused\d+\]")


def special_ids_of(tokenizer: Any) -> set[int]:
    added = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
    return {*tokenizer.all_special_ids, *added}


@dataclass(frozen=True)
class Vocabulary:
    mask_id: int
    pad_id: int
    cls_id: int
    sep_id: int
    ordinary_ids: Ints  # what a random replacement is drawn from

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> Self:
        for role in ("mask", "pad", "cls", "sep"):
            require(
                getattr(tokenizer, f"{role}_token_id") is not None,
                f"The tokenizer {tokenizer.name_or_path} has no {role} token. Use a masked "
                "language model's tokenizer, or leave tokenizer.name unset to train one.",
            )
        special = special_ids_of(tokenizer)
        ordinary = sorted(
            token_id
            for token, token_id in tokenizer.get_vocab().items()
            if token_id not in special and not _RESERVED.fullmatch(token)
        )
        require(
            ordinary,
            f"The tokenizer {tokenizer.name_or_path} holds only special tokens. Check that the "
            "folder has its tokenizer.json or vocab.txt.",
        )
        return cls(
            mask_id=tokenizer.mask_token_id,
            pad_id=tokenizer.pad_token_id,
            cls_id=tokenizer.cls_token_id,
            sep_id=tokenizer.sep_token_id,
            ordinary_ids=np.array(ordinary, dtype=np.int64),
        )
