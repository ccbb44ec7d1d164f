"""Masked language modelling. A row reads `[CLS] a [SEP] [CLS] b [SEP] ...`, then padding."""

import numpy as np

from pretrain.masking.documents import Documents, Ints, places
from pretrain.masking.masker import IGNORED, Masked
from pretrain.masking.vocabulary import Vocabulary

STRUCTURE_TOKENS = 2
PADDING_DOCUMENT = -1

Rows = dict[str, Ints]


def mlm_rows(
    documents: Documents,
    masked: Masked,
    documents_per_row: Ints,
    row_length: int,
    vocabulary: Vocabulary,
) -> Rows:
    """Lay masked documents out as arrays of [rows, row_length].

    Positions restart in each document, so that it reads exactly as it would alone.
    """
    row_count = len(documents_per_row)

    widths = documents.lengths + STRUCTURE_TOKENS
    rows = np.repeat(np.arange(row_count), documents_per_row)
    before = np.cumsum(widths) - widths
    firsts = rows * row_length + before - before[np.searchsorted(rows, rows)]
    positions = places(widths)
    slots = np.repeat(firsts, widths) + positions
    content = firsts[documents.owners] + 1 + documents.positions

    def spread(where: Ints, values: Ints, elsewhere: int) -> Ints:
        array = np.full(row_count * row_length, elsewhere, dtype=np.int64)
        array[where] = values
        return array.reshape(row_count, row_length)

    input_ids = spread(content, masked.input_ids, vocabulary.pad_id)
    input_ids.flat[firsts] = vocabulary.cls_id
    input_ids.flat[firsts + widths - 1] = vocabulary.sep_id
    return {
        "input_ids": input_ids,
        "labels": spread(content, masked.labels, IGNORED),
        "position_ids": spread(slots, positions, 0),
        "document_ids": spread(
            slots, np.repeat(places(documents_per_row), widths), PADDING_DOCUMENT
        ),
    }
