"""Rows as tensors, with the indices that the model would otherwise have to stop and compute.

Finding the targets on a GPU makes the host wait for it. So they are found here, by the loader.
"""

import numpy as np
import torch

from pretrain.masking.documents import places
from pretrain.masking.masker import IGNORED
from pretrain.objectives.mlm import Rows

Batch = dict[str, torch.Tensor]


def as_batch(rows: Rows) -> Batch:
    """The rows' arrays, and the following. Outputs are the slots whose final states are read.

    outputs        [outputs] counting through the rows
    output_grid    [rows, most outputs in a row] the same slots, padded with 0, counting in the row
    output_places  [outputs] where each is in the flattened grid
    answers        [targets]
    """
    wanted = rows["labels"] != IGNORED
    owners, slots = np.nonzero(wanted)
    counts = wanted.sum(axis=1)
    grid = np.zeros((len(wanted), max(1, counts.max())), dtype=np.int64)
    grid[owners, places(counts)] = slots
    arrays = rows | {
        "outputs": np.flatnonzero(wanted),
        "output_grid": grid,
        "output_places": owners * grid.shape[1] + places(counts),
        "answers": rows["labels"][wanted],
    }
    if rows["document_ids"].any():
        opens = np.diff(rows["document_ids"], prepend=-2).ravel() != 0
        arrays["document_starts"] = np.flatnonzero(np.append(opens, True)).astype(np.int32)
    else:
        del arrays["document_ids"]  # each row is one document, so attention needs no mask
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
