"""Changing every weight of a model whose size follows its vocabulary's.

transformers' own resizing spoils an untied head, and DeBERTa's.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def change_vocabulary(hf_model: Any, changed: Callable[[Tensor], Tensor]) -> None:
    """Replace each table. `changed` takes and returns one with a row for each token."""
    for table, axis in _tables(hf_model):
        rows = changed(table.movedim(axis, 0))
        table.data = rows.movedim(0, axis).contiguous()
    hf_model.config.get_text_config().vocab_size = len(rows)
    for module in hf_model.modules():
        if type(module) is nn.Embedding:
            module.num_embeddings = len(module.weight)
        elif type(module) is nn.Linear:
            module.out_features, module.in_features = module.weight.shape


def _tables(hf_model: Any) -> list[tuple[Tensor, int]]:
    """Return each such weight, with the axis that counts the tokens."""
    larger = deepcopy(hf_model.config)
    larger.get_text_config().vocab_size += 1
    with torch.device("meta"):
        grown = type(hf_model)(larger).state_dict()
    tables = {
        id(table): (table, axis)  # a tied weight has two names
        for name, table in hf_model.state_dict(keep_vars=True).items()
        for axis, size in enumerate(table.shape)
        if size != grown[name].shape[axis]
    }
    return list(tables.values())
