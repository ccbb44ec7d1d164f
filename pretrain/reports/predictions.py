"""A held-out blank in its context, with the model's guesses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pretrain.arrays import IGNORED, Ints
from pretrain.data.rows import Rows

_CONTEXT_TOKENS = 6


@dataclass(frozen=True)
class FilledBlank:
    text: str
    answer: str
    guesses: str


def filled_blank(row: Rows, guesses: Ints, tokenizer: Any) -> FilledBlank:
    """`guesses` holds the best ids for each of the row's targets."""

    def token(token_id: int) -> str:
        return str(tokenizer.decode([token_id]).strip())

    slots = np.flatnonzero(row["labels"] != IGNORED)
    words = [index for index, slot in enumerate(slots) if token(row["labels"][slot]).isalpha()]
    target = words[len(words) // 2] if words else 0
    slot = slots[target]
    document = np.flatnonzero(row["document_ids"] == row["document_ids"][slot])
    start = max(document[0] + 1, slot - _CONTEXT_TOKENS)
    stop = min(document[-1], slot + 1 + _CONTEXT_TOKENS)
    before = tokenizer.decode(row["input_ids"][start:slot].tolist())
    after = tokenizer.decode(row["input_ids"][slot + 1 : stop].tolist())
    return FilledBlank(
        text=" ".join(f"{before} ____ {after}".split()),
        answer=token(row["labels"][slot]),
        guesses="  ".join(token(guess) for guess in guesses[target]),
    )
