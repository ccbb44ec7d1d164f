"""Scoring on all ranks, as validation, `evaluate` and `finetune` all do."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add, iadd
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn

from pretrain.metrics import Totals

Item = TypeVar("Item")
Sum = TypeVar("Sum", Totals, list[Any])


@torch.no_grad()
def score_on_all_ranks(
    model: nn.Module,
    accelerator: Accelerator,
    items: Sequence[Item],
    score: Callable[[Sequence[Item]], Iterable[Sum]],
    nothing: Sum,
) -> Sum:
    """Deal the items out, each to one rank, and add up what `score` yields for each rank's.

    Every rank must call this. Nothing is repeated or padded to make the ranks' parts equal.
    """
    model.eval()
    mine = items[accelerator.process_index :: accelerator.num_processes]
    total: Sum = reduce(add, gather_object([reduce(iadd, score(mine), nothing)]))
    return total
