"""MASS: the encoding side reads the text with a fragment masked, and a decoding side writes it.

The decoding side is an added slot for each target, in segment 1, which holds the original token
before it, at that token's position. It sees the earlier decoding slots, and those encoding slots
that do not show [MASK].
"""

import numpy as np

from pretrain.arrays import IGNORED, places
from pretrain.data.rows import NEVER, Examples, Rows, blank, with_added_slots
from pretrain.masking.vocabulary import Vocabulary


def with_decoding_side(rows: Rows, _: Examples, vocabulary: Vocabulary) -> Rows:
    targets = rows["labels"] != IGNORED
    before = np.roll(targets, -1, axis=1)
    turns = 1 + places(targets.sum(axis=1))
    encoding = {name: blank(rows, name) for name in ("labels", "reveal", "clock", "token_type_ids")}
    encoding["expiry"] = np.where(rows["input_ids"] == vocabulary.mask_id, 0, NEVER)
    return with_added_slots(
        rows | encoding,
        targets,
        vocabulary.pad_id,
        **{name: rows[name][before] for name in ("original_ids", "position_ids", "document_ids")},
        input_ids=rows["original_ids"][before],
        labels=rows["labels"][targets],
        token_type_ids=1,
        reveal=turns,
        clock=turns,
    )
