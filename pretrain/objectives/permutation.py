"""XLNet's objective: the targets are predicted one after another, in a random order.

The text's own positions are the content stream. The query stream is an added position for each
target, which has its position id and not its token, and to which nothing attends. The embedding of
[MASK] serves as the query's learned vector.
"""

import numpy as np

from pretrain.arrays import IGNORED, places
from pretrain.data.rows import NEVER, Examples, Rows, unset, with_added_positions
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import Masked
from pretrain.objectives.base import Objective
from pretrain.objectives.mlm import MLMLoss
from pretrain.seeding import derive, uniform


class Permutation(Objective):
    own_losses = (MLMLoss,)
    predicts_masks = False
    corrupts = False
    shapes_attention = True

    def rows(self, examples: Examples, masked: Masked, length: int, ids: Vocabulary) -> Rows:
        rows = super().rows(examples, masked, length, ids)
        targets = rows["labels"] != IGNORED
        owners, columns = np.nonzero(targets)
        draws = uniform(derive(examples.row_keys[owners], columns), "factorisation order")
        turns = np.empty(len(columns), dtype=np.int64)
        turns[np.lexsort((draws, owners))] = 1 + places(targets.sum(axis=1))

        clock = unset(rows, "clock")
        clock[targets] = turns
        if "sides" in rows:
            rows["sides"][targets] *= -1  # since a target does not show to every position
        places_in_text = rows.keys() & {"position_ids", "document_ids", "token_type_ids"}
        return with_added_positions(
            rows | {"labels": unset(rows, "labels"), "reveal": clock, "clock": clock},
            targets,
            ids.pad_id,
            **{name: rows[name][targets] for name in ("labels", "original_ids")},
            **{name: rows[name][targets] for name in places_in_text},
            input_ids=ids.mask_id,
            reveal=NEVER,
            clock=turns - 1,
        )
