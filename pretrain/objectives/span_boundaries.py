"""SpanBERT's boundary objective: a span's tokens are predicted from the two slots around it."""

import numpy as np

from pretrain.arrays import IGNORED, runs
from pretrain.data.rows import Examples, Rows
from pretrain.masking.vocabulary import Vocabulary

LONGEST_SPAN = 15  # a span's later tokens are left out


def with_boundaries(rows: Rows, _: Examples, vocabulary: Vocabulary) -> Rows:
    """A span that touches [CLS] or [SEP] has no text on that side, and is left out."""
    shape, ids = rows["labels"].shape, rows["original_ids"].ravel()
    targets = rows["labels"].ravel() != IGNORED
    # A row begins with [CLS] and ends with [SEP] or padding, so no span runs into the next.
    starts, sizes = runs(np.diff(targets, prepend=True))
    left, right = np.repeat(starts - 1, sizes), np.repeat(starts + sizes, sizes)
    counted = targets & (np.arange(len(ids)) - left <= LONGEST_SPAN)
    counted &= (ids[left] != vocabulary.cls_id) & (ids[right % len(ids)] != vocabulary.sep_id)
    return rows | {
        name: np.where(counted, slots % shape[1], IGNORED).reshape(shape)
        for name, slots in (("left_slots", left), ("right_slots", right))
    }
