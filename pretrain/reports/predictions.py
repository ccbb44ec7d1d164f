"""A held-out target in its context, with the model's predictions."""

from typing import Any, NamedTuple

import numpy as np

from pretrain.arrays import IGNORED, Ints
from pretrain.data.rows import Rows

_CONTEXT_TOKENS = 6


class Sample(NamedTuple):
    text: str
    label: str
    predictions: str


def sample_of(row: Rows, predictions: Ints, tokenizer: Any) -> Sample:
    """`predictions` holds the best ids for each of the row's targets."""

    def token(token_id: int) -> str:
        return str(tokenizer.decode([token_id]).strip())

    positions = np.flatnonzero(row["labels"] != IGNORED)
    words = [
        index for index, label in enumerate(row["labels"][positions]) if token(label).isalpha()
    ]
    target = words[len(words) // 2] if words else 0
    position = positions[target]
    document = np.flatnonzero(row["document_ids"] == row["document_ids"][position])
    start = max(document[0] + 1, position - _CONTEXT_TOKENS)
    stop = min(document[-1], position + 1 + _CONTEXT_TOKENS)
    before = tokenizer.decode(row["input_ids"][start:position].tolist())
    after = tokenizer.decode(row["input_ids"][position + 1 : stop].tolist())
    return Sample(
        text=" ".join(f"{before} ____ {after}".split()),
        label=token(row["labels"][position]),
        predictions="  ".join(token(each) for each in predictions[target]),
    )
