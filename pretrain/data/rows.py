"""Rows, and the one rule of who sees whom in them.

A row is a set of arrays with a value for each slot. Every row has `input_ids`, `labels`,
`original_ids`, `position_ids` and `document_ids`. An objective may add:

token_type_ids           segment numbers
reveal, clock, expiry    slot i sees slot j of its document if reveal[j] <= clock[i] <= expiry[j]
pair_labels              at [CLS]: 0 for a genuine pair, 1 for a foreign or swapped one
left_slots, right_slots  at a target: the slots on either side of its span
"""

from typing import Any, NamedTuple, Self

import numpy as np

from pretrain.arrays import IGNORED, Ints, places
from pretrain.masking.documents import Documents
from pretrain.masking.masker import Masked
from pretrain.masking.vocabulary import Vocabulary
from pretrain.seeding import Keys

STRUCTURE_TOKENS = 2
PADDING_DOCUMENT = -1
NEVER = 1 << 20  # later than any clock
# What these hold where they do not apply. The other arrays hold 0.
_BLANKS = {
    "labels": IGNORED,
    "pair_labels": IGNORED,
    "left_slots": IGNORED,
    "right_slots": IGNORED,
    "document_ids": PADDING_DOCUMENT,
    "expiry": NEVER,
}
_LABELS = ("labels", "pair_labels", "left_slots")  # one for each head
_WIDTH_STEP = 16  # so that widened rows come in few shapes

Rows = dict[str, Ints]


class Examples(NamedTuple):
    """The text of some rows, before masking."""

    documents: Documents  # of a pair, each side is one
    per_row: Ints
    row_keys: Keys
    pair_labels: Ints | None = None  # [rows]


class Counts(NamedTuple):
    targets: int = 0
    pairs: int = 0
    boundary_targets: int = 0
    negative_pairs: int = 0
    content_tokens: int = 0  # the text's own
    tokens: int = 0  # with [CLS] and [SEP]; without padding and added slots

    @classmethod
    def of(cls, rows: Rows, content_tokens: int, row_length: int) -> Self:
        targets, pairs, boundaries = (
            int(np.sum(rows.get(name, IGNORED) != IGNORED)) for name in _LABELS
        )
        negatives = int(np.sum(rows.get("pair_labels", IGNORED) == 1))
        tokens = int((rows["document_ids"][:, :row_length] != PADDING_DOCUMENT).sum())
        return cls(targets, pairs, boundaries, negatives, content_tokens, tokens)


def blank(rows: Rows, name: str) -> Ints:
    return np.full_like(rows["input_ids"], _BLANKS.get(name, 0))


def without_labels(rows: Rows) -> Rows:
    return rows | {name: blank(rows, name) for name in _LABELS if name in rows}


def with_added_slots(rows: Rows, wanted: Any, pad_id: int, **values: Ints | int) -> Rows:
    """Widen the rows by a slot for each one flagged, with these values in reading order."""
    counts, length = wanted.sum(axis=1), wanted.shape[1]
    added = -(-int(counts.max()) // _WIDTH_STEP) * _WIDTH_STEP
    where = np.nonzero(wanted)[0], length + places(counts)
    blanks = _BLANKS | {"input_ids": pad_id, "original_ids": pad_id}
    widened = {
        name: np.pad(array, ((0, 0), (0, added)), constant_values=blanks.get(name, 0))
        for name, array in rows.items()
    }
    for name, value in values.items():
        widened[name][where] = value
    return widened


def mlm_rows(
    documents: Documents,
    masked: Masked,
    documents_per_row: Ints,
    row_length: int,
    vocabulary: Vocabulary,
    joined: bool = False,
) -> Rows:
    """Lay masked documents out as arrays of [rows, row_length].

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
    slots = np.repeat(firsts, widths) + positions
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
    laid_out = {
        "input_ids": framed(masked.input_ids),
        "labels": spread(content, masked.labels, IGNORED),
        "original_ids": framed(documents.tokens),
        "position_ids": spread(slots, slots % row_length if joined else positions, 0),
        "document_ids": spread(slots, 0 if joined else owners, PADDING_DOCUMENT),
    }
    return laid_out | {"token_type_ids": spread(slots, owners, 0)} if joined else laid_out
