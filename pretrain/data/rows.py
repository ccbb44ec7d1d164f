"""Rows: arrays of [rows, positions], which the model reads.

Every row has `input_ids`, `labels`, `original_ids`, `position_ids` and `document_ids`. An objective
may add `token_type_ids`, arrays for its own losses, and the `reveal`, `clock` and `expiry` from
which `model/attention.py` makes the attention mask. Rows from a corpus of pairs have `sides`, which
is 1 or 2 in a pair's first or second text, negative where its token is hidden, and 0 elsewhere.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from pretrain.arrays import IGNORED, Flags, Ints, places
from pretrain.cache.tables import Column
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
    are_seconds: Flags | None = None  # [documents]; whether each is a pair's second text


class RowSource(Protocol):
    """An index of a split's rows. Any row is read without reading another."""

    row_length: int

    def __len__(self) -> int: ...
    def first_token(self, row: int) -> int: ...
    def read(
        self, rows: Ints, row_keys: Keys, unit_tags: Mapping[str, Column] | None = None
    ) -> Examples: ...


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
    are_seconds: Flags | None = None,
    separators: int = 1,
) -> Rows:
    """Lay masked documents out as `[CLS] a [SEP] [CLS] b [SEP] ...`, then padding.

    Positions restart at each [CLS], so that a text reads exactly as it would alone. A document that
    is flagged in `are_seconds` is instead a second segment: `[CLS] a [SEP] b [SEP]`.
    """
    row_count = len(documents_per_row)
    opens = np.ones(len(documents.lengths), dtype=bool) if are_seconds is None else ~are_seconds
    leads = np.where(opens, 1, separators - 1)  # the tokens before its text

    widths = leads + documents.lengths + 1
    rows = np.repeat(np.arange(row_count), documents_per_row)
    before, row_openers = np.cumsum(widths) - widths, np.searchsorted(rows, rows)
    firsts = rows * row_length + before - before[row_openers]
    flat = np.repeat(firsts, widths) + places(widths)
    content = (firsts + leads)[documents.owners] + documents.positions

    def spread(where: Ints, values: Ints | int, elsewhere: int) -> Ints:
        array = np.full(row_count * row_length, elsewhere, dtype=np.int64)
        array[where] = values
        return array.reshape(row_count, row_length)

    def framed(ids: Ints) -> Ints:
        array = spread(flat, vocabulary.sep_id, vocabulary.pad_id)
        array.flat[firsts[opens]] = vocabulary.cls_id
        array.flat[content] = ids
        return array

    texts = np.cumsum(opens) - 1  # the number of the text or pair that each document is in
    arrays = {
        "input_ids": framed(masked.input_ids),
        "labels": spread(content, masked.labels, IGNORED),
        "original_ids": framed(documents.tokens),
        "position_ids": spread(flat, flat - np.repeat(firsts[opens][texts], widths), 0),
        "document_ids": spread(
            flat, np.repeat(texts - texts[row_openers], widths), PADDING_DOCUMENT
        ),
    }
    if are_seconds is None:
        return arrays
    sides = np.where(opens, np.append(are_seconds[1:], False), 2)[documents.owners]
    return arrays | {
        "token_type_ids": spread(flat, np.repeat(~opens, widths).astype(np.int64), 0),
        "sides": spread(
            content, np.where(masked.input_ids == vocabulary.mask_id, -sides, sides), 0
        ),
    }
