"""MASS: the encoding side reads the text with a fragment masked, and a decoding side writes it.

The decoding side is an added position for each target, in segment 1, which holds the original token
before it, with that token's position id. It attends to the earlier decoding positions, and to the
encoding positions that do not show [MASK].
"""

import numpy as np

from pretrain.arrays import IGNORED, places
from pretrain.data.rows import NEVER, Examples, Rows, unset, with_added_positions
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import Masked
from pretrain.objectives.base import Objective
from pretrain.objectives.mlm import MLMLoss


class Mass(Objective):
    own_losses = (MLMLoss,)
    segments = 2
    shapes_attention = True
    predicts_masks = False

    def rows(self, examples: Examples, masked: Masked, length: int, ids: Vocabulary) -> Rows:
        rows = super().rows(examples, masked, length, ids)
        targets = rows["labels"] != IGNORED
        before = np.roll(targets, -1, axis=1)
        turns = 1 + places(targets.sum(axis=1))
        encoding = {
            name: unset(rows, name) for name in ("labels", "reveal", "clock", "token_type_ids")
        }
        encoding["expiry"] = np.where(rows["input_ids"] == ids.mask_id, 0, NEVER)
        return with_added_positions(
            rows | encoding,
            targets,
            ids.pad_id,
            **{
                name: rows[name][before]
                for name in ("original_ids", "position_ids", "document_ids")
            },
            input_ids=rows["original_ids"][before],
            labels=rows["labels"][targets],
            token_type_ids=1,
            reveal=turns,
            clock=turns,
        )
