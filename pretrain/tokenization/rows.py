"""Encoding a text, or a pair of texts, as rows in the tokenizer's own template."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from tokenizers import Encoding

from pretrain.model.inference import Row, compact

_BATCH_TEXTS, _BATCH_CHARACTERS = 1000, 1_000_000
_CHARACTERS_A_TOKEN, _SPARE_CHARACTERS = 8, 1_000_000  # what lies beyond is not even tokenised


def text_rows(
    tokenizer: Any, inputs: Iterable[list[str]], length: int, max_windows: int = 1
) -> Iterator[Row]:
    """Yield each text or pair as the fewest equal windows that hold it.

    What `max_windows` cannot hold is cut, so that one window is what `truncation=True` gives. The
    tokenizer's own truncation would build every pairing of two texts' overflowing parts.
    """
    from_the_end = tokenizer.truncation_side == "left"
    most = _SPARE_CHARACTERS + _CHARACTERS_A_TOKEN * length * max_windows
    kept = slice(-most, None) if from_the_end else slice(most)
    for batch in _batches([text[kept] for text in texts] for texts in inputs):
        encoded = tokenizer(*map(list, zip(*batch, strict=True)), truncation=False, verbose=False)
        for texts, encoding in zip(batch, encoded.encodings, strict=True):
            ids = compact(encoding.ids)
            segments = compact(encoding.type_ids) if "token_type_ids" in encoded else None
            windows, was_cut = _windows(encoding, length, max_windows, from_the_end)
            was_cut |= max(map(len, texts)) == most
            for number, places in enumerate(windows):
                own_segments = None if segments is None else segments[places]
                yield Row(ids[places], own_segments, was_cut=was_cut, continues=number > 0)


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


def _windows(
    encoding: Encoding, length: int, most: int, from_the_end: bool
) -> tuple[list[Any], bool]:
    """Return the positions in each window, and whether any were left out.

    The shorter text of a pair has up to half of the room, and its parts are repeated as needed.
    """
    if len(encoding) <= length:
        return [slice(None)], False
    owners = np.array(encoding.sequence_ids, dtype=float)  # special tokens have NaN
    special = np.flatnonzero(np.isnan(owners))
    texts = sorted((np.flatnonzero(owners == side) for side in (0, 1)), key=len)
    room = length - len(special)
    shares = (taken := min(len(texts[0]), room // 2)), room - taken
    needed = max(math.ceil(len(t) / share) for t, share in zip(texts, shares, strict=True) if share)
    count, parts = min(needed, most), []
    for places, share in zip(texts, shares, strict=True):
        size = min(len(places), count * share)
        kept = places[len(places) - size :] if from_the_end else places[:size]
        own = np.array_split(kept, math.ceil(size / share) if size else 1)
        parts.append([own[number * len(own) // count] for number in range(count)])
    windows = [np.sort(np.concatenate([special, *pair])) for pair in zip(*parts, strict=True)]
    return windows, needed > most
