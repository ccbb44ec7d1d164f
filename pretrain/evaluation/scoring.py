"""Scoring any Hugging Face masked language model on single documents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pretrain.arrays import IGNORED, Ints

TOP = 5


class Blanked(NamedTuple):
    """One document, from its `[CLS]` to its `[SEP]`."""

    input_ids: Ints
    labels: Ints


@torch.no_grad()
def summed_scores(model: Any, documents: Iterable[Blanked], slots: int) -> Tensor:
    """[3]: the loss, and the answers that are the best guess or among the `TOP` best."""
    sums = torch.zeros(3, dtype=torch.float64, device=model.device)
    for batch in _of_equal_length(documents, slots):
        input_ids, labels = (
            torch.from_numpy(np.stack(arrays)).to(model.device)
            for arrays in zip(*batch, strict=True)
        )
        targets = labels != IGNORED
        logits, answers = _logits_at(model, input_ids, targets), labels[targets]
        right = logits.topk(TOP).indices == answers[:, None]
        loss = cross_entropy(logits, answers, reduction="none").double().sum()
        sums += torch.stack([loss, right[:, 0].sum(), right.sum()])
    return sums


def _of_equal_length(documents: Iterable[Blanked], slots: int) -> Iterator[list[Blanked]]:
    """Nothing is padded, because some architectures can see padding."""
    waiting: dict[int, list[Blanked]] = defaultdict(list)
    for document in documents:
        if (document.labels != IGNORED).any():
            length = len(document.labels)
            waiting[length].append(document)
            if (len(waiting[length]) + 1) * length > slots:
                yield waiting.pop(length)
    yield from waiting.values()


def _logits_at(model: Any, input_ids: Tensor, targets: Tensor) -> Tensor:
    """The decoder is handed the targets alone, where the model calls it as a module."""
    decoder = model.get_output_embeddings() or torch.nn.Identity()
    with decoder.register_forward_pre_hook(lambda _, inputs: inputs[0][targets][None]):
        logits: Tensor = model(
            input_ids=input_ids, attention_mask=torch.ones_like(input_ids)
        ).logits
    return logits[targets] if logits.shape[:2] == targets.shape else logits[0]
