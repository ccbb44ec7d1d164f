"""A softmax over the vocabulary, estimated from a sample of its tokens (Jean et al., 2015).

A state's own labels count in full. Every other sampled token counts for 1 over its chance of being
drawn, so the estimate of the softmax's denominator is unbiased.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class VocabularySample(NamedTuple):
    ids: Tensor  # in rising order
    log_chances: Tensor


def sampled_log_softmax(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    owners: Tensor,
    labels: Tensor,
    sample: VocabularySample,
) -> tuple[Tensor, Tensor]:
    """Return each label's log probability, and whether its logit is above all that were sampled.

    `owners` gives the state of each label. A state may have several labels, which must differ.
    """
    ids, sizes = torch.cat([sample.ids, labels]), [len(sample.ids), len(labels)]
    rows, own_rows = weight.index_select(0, ids).split(sizes)
    biases = weight.new_zeros(len(ids)) if bias is None else bias.index_select(0, ids)
    biases, own_biases = biases.split(sizes)
    at_labels = (states.index_select(0, owners) * own_rows).sum(dim=1) + own_biases
    others = torch.addmm(biases - sample.log_chances, states, rows.T)
    with torch.no_grad():
        places = torch.searchsorted(sample.ids, labels).clamp(max=len(sample.ids) - 1)
        are_sampled = sample.ids[places] == labels
        others[owners[are_sampled], places[are_sampled]] = -torch.inf
        is_best = at_labels > (others + sample.log_chances).amax(dim=1)[owners]
        tops = others.amax(dim=1).scatter_reduce(0, owners, at_labels, "amax")
    totals = (others - tops[:, None]).exp_().sum(dim=1)
    totals = totals.index_add(0, owners, (at_labels - tops[owners]).exp())
    return at_labels - (totals.log() + tops).index_select(0, owners), is_best
