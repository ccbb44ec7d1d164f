"""Rows as tensors, with the indices that the model would otherwise have to stop and compute.

Finding the targets on a GPU makes the host wait for it. So they are found here, by the loader.
"""

import numpy as np
import torch

from pretrain.arrays import IGNORED, Batch, places
from pretrain.data.rows import Rows


def as_batch(rows: Rows) -> Batch:
    """The rows' arrays, and the following. Outputs are the slots whose final states are read.

    outputs        [outputs] counting through the rows
    output_grid    [rows, most outputs in a row] the same slots, padded with 0, counting in the row
    output_places  [outputs] where each is in the flattened grid
    *_outputs      the outputs that a head reads, and *answers, what it should say
    """
    slots, answers = _for_heads(rows)
    wanted = np.zeros(rows["labels"].shape, dtype=bool)
    wanted.flat[np.concatenate(list(slots.values()))] = True
    outputs, counts = np.flatnonzero(wanted), wanted.sum(axis=1)
    owners, columns = np.divmod(outputs, rows["labels"].shape[1])
    grid = np.zeros((len(wanted), max(1, counts.max())), dtype=np.int64)
    grid[owners, places(counts)] = columns
    arrays = {
        **{name: array for name, array in rows.items() if name != "original_ids"},
        **{f"{name}_outputs": np.searchsorted(outputs, each) for name, each in slots.items()},
        **answers,
        "outputs": outputs,
        "output_grid": grid,
        "output_places": owners * grid.shape[1] + places(counts),
    }
    if "clock" not in rows:
        if rows["document_ids"].any():
            opens = np.diff(rows["document_ids"], prepend=-2).ravel() != 0
            arrays["document_starts"] = np.flatnonzero(np.append(opens, True)).astype(np.int32)
        else:
            del arrays["document_ids"]  # each row is one document, so attention needs no mask
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _for_heads(rows: Rows) -> tuple[Rows, Rows]:
    labels = rows["labels"].ravel()
    slots = {"target": np.flatnonzero(labels != IGNORED)}
    answers = {"answers": labels[slots["target"]]}
    if "pair_labels" in rows:
        slots["pair"] = np.flatnonzero(rows["pair_labels"] != IGNORED)
        answers["pair_answers"] = rows["pair_labels"].ravel()[slots["pair"]]
    if "left_slots" in rows:
        inside = np.flatnonzero(rows["left_slots"] != IGNORED)
        row_starts = inside - inside % rows["labels"].shape[1]
        for side in ("left", "right"):
            slots[side] = row_starts + rows[f"{side}_slots"].ravel()[inside]
        answers |= {"boundary_answers": labels[inside], "span_places": inside - slots["left"] - 1}
    return slots, answers
