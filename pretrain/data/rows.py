"""Rows: arrays of [rows, positions], which the model reads.

Every row has `input_ids`, `labels`, `original_ids`, `position_ids` and `document_ids`. An objective
may add `token_type_ids`, arrays for its own losses, and the `reveal`, `clock` and `expiry` from
which `model/attention.py` makes the attention mask.
"""

from typing import Any, NamedTuple

import numpy as np

from pretrain.arrays import IGNORED, Ints, places
from pretrain.masking.documents import Documents, Vocabulary
from pretrain.masking.masker import Masked
from pretrain.seeding import Keys

STRUCTURE_TOKENS = 2
PADDING_DOCUMENT = -1
NEVER = 1 << 20  # later than any clock
# What these hold where they do not apply. The other arrays hold 0.
_FILLERS = {"labels": IGNORED, "document_ids": PADDING_DOCUMENT, "expiry": NEVER}
_WIDTH_STEP = 16  # so that widened rows come in few shapes

Rows = dict[str, Ints]


class Examples(NamedTuple):
    """The text of some rows, before masking."""

    documents: Documents  # of a pair, each side is one
    per_row: Ints
    row_keys: Keys
    pair_labels: Ints | None = None  # [rows]


def unset(rows: Rows, name: str) -> Ints:
    return np.full_like(rows["input_ids"], _FILLERS.get(name, 0))


def with_added_positions(rows: Rows, wanted: Any, pad_id: int, **values: Ints | int) -> Rows:
    """Widen the rows by a position for each one flagged, with these values in reading order."""
    counts, length = wanted.sum(axis=1), wanted.shape[1]
    added = -(-int(counts.max()) // _WIDTH_STEP) * _WIDTH_STEP
    where = np.nonzero(wanted)[0], length + places(counts)
    fillers = _FILLERS | {"input_ids": pad_id, "original_ids": pad_id}
    widened = {
        name: np.pad(array, ((0, 0), (0, added)), constant_values=fillers.get(name, 0))
        for name, array in rows.items()
    }
    for name, value in values.items():
        widened[name][where] = value
    return widened


def laid_out(
    documents: Documents,
    masked: Masked,
    documents_per_row: Ints,
    row_length: int,
    vocabulary: Vocabulary,
    joined: bool = False,
) -> Rows:
    """Lay masked documents out as `[CLS] a [SEP] [CLS] b [SEP] ...`, then padding.

    Positions restart in each document, so that it reads exactly as it would alone. If `joined`, a
    row's documents are instead the segments of one text: `[CLS] a [SEP] b [SEP]`.
    """
    row_count, numbers = len(documents_per_row), places(documents_per_row)
    opens = numbers == 0 if joined else np.ones(len(numbers), dtype=bool)  # with a [CLS]

    widths = opens + documents.lengths + 1
    rows = np.repeat(np.arange(row_count), documents_per_row)
    before = np.cumsum(widths) - widths
    firsts = rows * row_length + before - before[np.searchsorted(rows, rows)]
    positions = places(widths)
    flat = np.repeat(firsts, widths) + positions
    content = (firsts + opens)[documents.owners] + documents.positions

    def spread(where: Ints, values: Ints | int, elsewhere: int) -> Ints:
        array = np.full(row_count * row_length, elsewhere, dtype=np.int64)
        array[where] = values
        return array.reshape(row_count, row_length)

    def framed(ids: Ints) -> Ints:
        array = spread(content, ids, vocabulary.pad_id)
        array.flat[firsts[opens]] = vocabulary.cls_id
        array.flat[firsts + widths - 1] = vocabulary.sep_id
        return array

    owners = np.repeat(numbers, widths)
    arrays = {
        "input_ids": framed(masked.input_ids),
        "labels": spread(content, masked.labels, IGNORED),
        "original_ids": framed(documents.tokens),
        "position_ids": spread(flat, flat % row_length if joined else positions, 0),
        "document_ids": spread(flat, 0 if joined else owners, PADDING_DOCUMENT),
    }
    return arrays | {"token_type_ids": spread(flat, owners, 0)} if joined else arrays
