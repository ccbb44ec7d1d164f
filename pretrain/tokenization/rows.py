"""Encoding a text, or a pair of texts, as a row in the tokenizer's own template."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from tokenizers import Encoding

from pretrain.model.inference import Row, compact

_BATCH_TEXTS, _BATCH_CHARACTERS = 1000, 1_000_000
_MOST_CHARACTERS = 1_000_000  # of a text; no row holds as many


def cut_rows(tokenizer: Any, inputs: Iterable[list[str]], length: int) -> Iterator[Row]:
    """Yield a row for each text or pair, cut as `truncation=True` cuts it.

    The tokenizer's own truncation builds every pairing of the two texts' overflowing parts.
    """
    from_the_end = tokenizer.truncation_side == "left"
    kept = slice(-_MOST_CHARACTERS, None) if from_the_end else slice(_MOST_CHARACTERS)
    for batch in _batches([text[kept] for text in texts] for texts in inputs):
        encoded = tokenizer(*map(list, zip(*batch, strict=True)), truncation=False, verbose=False)
        for encoding in encoded.encodings:
            is_long = len(encoding) > length
            places = _kept_places(encoding, length, from_the_end) if is_long else slice(None)
            segments = compact(encoding.type_ids)[places] if "token_type_ids" in encoded else None
            yield Row(compact(encoding.ids)[places], segments, was_cut=is_long)


def _batches(inputs: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    batch, size = [], 0
    for texts in inputs:
        batch.append(texts)
        size += sum(map(len, texts))
        if len(batch) >= _BATCH_TEXTS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _kept_places(encoding: Encoding, length: int, from_the_end: bool) -> Any:
    """Return the positions that stay. The shorter text keeps up to half of the room."""
    owners = np.array(encoding.sequence_ids, dtype=float)  # special tokens have NaN
    special = np.flatnonzero(np.isnan(owners))
    shorter, longer = sorted((np.flatnonzero(owners == side) for side in (0, 1)), key=len)
    room = length - len(special)
    counts = (taken := min(len(shorter), room // 2)), room - taken
    parts = (
        places[len(places) - count :] if from_the_end else places[:count]
        for places, count in zip((shorter, longer), counts, strict=True)
    )
    return np.sort(np.concatenate([special, *parts]))
