"""Masked language modelling. A row reads `[CLS] a [SEP] [CLS] b [SEP] ...`, then padding."""

import numpy as np

from pretrain.arrays import IGNORED, Ints, places
from pretrain.masking.documents import Documents
from pretrain.masking.masker import Masked
from pretrain.masking.vocabulary import Vocabulary
from pretrain.objectives.rows import PADDING_DOCUMENT, Rows

STRUCTURE_TOKENS = 2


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
