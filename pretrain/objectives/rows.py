"""Rows, and the one rule of who sees whom in them.

A row is a set of arrays with a value for each slot. Every row has `input_ids`, `labels`,
`original_ids`, `position_ids` and `document_ids`. An objective may add:

token_type_ids           segment numbers
reveal, clock, expiry    slot i sees slot j of its document if reveal[j] <= clock[i] <= expiry[j]
pair_labels              at [CLS]: 0 for a genuine pair, 1 for a foreign or swapped one
left_slots, right_slots  at a target: the slots on either side of its span
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from pretrain.arrays import IGNORED, Ints, places
from pretrain.masking.documents import Documents
from pretrain.seeding import Keys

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


def hidden(rows: Mapping[str, Any], of_seer: Callable[[str], Any]) -> Any:
    """[rows, seers, slots], for NumPy or torch. `of_seer` gives an array's [rows, seers] values."""
    unseen = of_seer("document_ids")[:, :, None] != rows["document_ids"][:, None]
    if "clock" in rows:
        clock = of_seer("clock")[:, :, None]
        unseen |= rows["reveal"][:, None] > clock
        if "expiry" in rows:
            unseen |= rows["expiry"][:, None] < clock
    return unseen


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
