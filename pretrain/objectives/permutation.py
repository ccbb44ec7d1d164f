"""XLNet's objective: the targets are predicted one after another, in a random order.

The text's own slots are the content stream. The query stream is an added slot for each target,
which has its position and not its token, and which no slot sees. The embedding of [MASK] serves as
the query's learned vector.
"""

import numpy as np

from pretrain.arrays import IGNORED, places
from pretrain.data.rows import NEVER, Examples, Rows, blank, with_added_slots
from pretrain.masking.vocabulary import Vocabulary
from pretrain.seeding import derive, uniform


def with_query_stream(rows: Rows, examples: Examples, vocabulary: Vocabulary) -> Rows:
    targets = rows["labels"] != IGNORED
    owners, slots = np.nonzero(targets)
    draws = uniform(derive(examples.row_keys[owners], slots), "factorisation order")
    turns = np.empty(len(slots), dtype=np.int64)
    turns[np.lexsort((draws, owners))] = 1 + places(targets.sum(axis=1))

    clock = blank(rows, "clock")
    clock[targets] = turns
    return with_added_slots(
        rows | {"labels": blank(rows, "labels"), "reveal": clock, "clock": clock},
        targets,
        vocabulary.pad_id,
        **{name: rows[name][targets] for name in ("labels", "original_ids")},
        **{name: rows[name][targets] for name in ("position_ids", "document_ids")},
        input_ids=vocabulary.mask_id,
        reveal=NEVER,
        clock=turns - 1,
    )
