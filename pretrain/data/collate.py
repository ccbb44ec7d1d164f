"""Rows as tensors, with the indices that the model would otherwise have to stop and compute.

Finding the targets on a GPU makes the host wait for it. So they are found here, by the loader.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from pretrain.arrays import IGNORED, Batch, Ints, places
from pretrain.data.rows import Rows


class Targets(NamedTuple):
    """What one loss needs from some rows."""

    positions: Sequence[Ints]  # [targets] each, counting through the rows: the states that it reads
    arrays: Mapping[str, Ints]  # its `labels`, and any other input
    are_final: bool = True  # or else they are the first layer's, which every position has

    @classmethod
    def at(cls, labels: Ints) -> Self:
        """Take each position that has a label in an array of [rows, positions]."""
        positions = np.flatnonzero(labels != IGNORED)
        return cls([positions], {"labels": labels.ravel()[positions]})


def collate(rows: Rows, targets: Mapping[str, Targets]) -> Batch:
    """Return the rows' arrays with those below. Outputs are the positions whose states are read.

    outputs        [outputs] counting through the rows
    output_grid    [rows, most outputs in a row] the same, padded with 0, counting in the row
    output_places  [outputs] where each is in the flattened grid
    NAME/outputs   the outputs that the loss NAME reads; its arrays are NAME/labels and so on
    """
    wanted = np.zeros(rows["labels"].shape, dtype=bool)
    for each in targets.values():
        wanted.flat[np.concatenate(each.positions)] |= each.are_final
    outputs, counts = np.flatnonzero(wanted), wanted.sum(axis=1)
    owners, columns = np.divmod(outputs, rows["labels"].shape[1])
    grid = np.zeros((len(wanted), max(1, counts.max())), dtype=np.int64)
    grid[owners, places(counts)] = columns
    arrays = {
        **{name: array for name, array in rows.items() if name != "original_ids"},
        "outputs": outputs,
        "output_grid": grid,
        "output_places": owners * grid.shape[1] + places(counts),
    }
    for name, each in targets.items():
        read = np.stack(each.positions)
        arrays[f"{name}/outputs"] = np.searchsorted(outputs, read) if each.are_final else read
        arrays |= {f"{name}/{part}": array for part, array in each.arrays.items()}
    if "clock" not in rows:
        if rows["document_ids"].any():
            opens = np.diff(rows["document_ids"], prepend=-2).ravel() != 0
            arrays["document_starts"] = np.flatnonzero(np.append(opens, True)).astype(np.int32)
        else:
            del arrays["document_ids"]  # each row is one document, so attention needs no mask
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
