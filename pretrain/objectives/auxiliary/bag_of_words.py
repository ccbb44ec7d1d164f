"""A bag-of-words loss on [CLS]: through the pooler, it predicts its document's distinct tokens.

Masked language modelling never trains [CLS], which is what a classifier reads. The original tokens
are only this loss's labels, so they cannot reach another loss's targets. Ma et al. use the idea for
retrieval ("Drop your Decoder", 2024). Of a pair, it predicts the tokens that only one
text has, since a task on pairs turns on how they differ.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pretrain.arrays import IGNORED, Batch
from pretrain.corpus.splits import Corpus
from pretrain.data.collate import Targets
from pretrain.data.rows import PADDING_DOCUMENT, Rows
from pretrain.model.architectures import architecture_of
from pretrain.model.attention import masked_out
from pretrain.model.hf_io import add_pooler
from pretrain.model.sampled_softmax import sampled_log_softmax
from pretrain.objectives.auxiliary.shared_tokens import pair_numbers, shared_labels
from pretrain.objectives.base import Loss

# Frequent tokens count less: the weight is `min(1, sqrt(1e-4 / frequency))`, as in word2vec.
_COMMON_FREQUENCY = 1e-4


class BagOfWordsLoss(Loss):
    name = "bag_of_words"
    shares_decoder = takes_padding = True

    def __init__(self, hf_model: Any) -> None:
        super().__init__(hf_model)
        width, size = hf_model.config.hidden_size, hf_model.config.vocab_size
        # Where the architecture has a pooler, it is that one that learns, in the main weights.
        shared = architecture_of(hf_model.config).has_pooler
        self.own_pooler = None if shared else nn.Linear(width, width)
        self.projection = nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(torch.zeros(size))
        self.weights = nn.Buffer(torch.zeros(size), persistent=False)
        if shared:
            add_pooler(hf_model).requires_grad_()

    @torch.no_grad()
    def start_from_corpus(self, corpus: Corpus) -> None:
        """Weigh the tokens by frequency, and start the bias at the best constant prediction."""
        ids, frequencies = corpus.vocabulary.ordinary_ids, np.exp(corpus.log_prior)
        weights = np.minimum(1, np.sqrt(_COMMON_FREQUENCY / frequencies[ids]))
        expected = torch.from_numpy(frequencies[ids] * weights)
        self.weights[ids] = torch.from_numpy(weights).to(self.weights.dtype)
        self.bias.fill_(expected.min().log().item())
        self.bias[ids] = expected.log().to(self.bias.dtype)

    def start_from(self, name: str, hf_model: Any) -> None:
        """Start at zero, so that the trained layers get no gradient from a random head."""
        nn.init.zeros_(self.projection.weight)

    @classmethod
    def targets(cls, rows: Rows) -> Targets:
        """Return each document's distinct tokens, unless its [CLS] attends only to itself."""
        documents, length = rows["document_ids"], rows["labels"].shape[1]
        owners, columns = np.nonzero(documents != PADDING_DOCUMENT)
        # A document's first position is its [CLS]; positions that an objective adds come later.
        _, firsts, numbers = np.unique(
            owners * length + documents[owners, columns], return_index=True, return_inverse=True
        )
        own_rows = {name: array[owners[firsts]] for name, array in rows.items()}
        at_cls = (owners[firsts], columns[firsts])
        attended = ~masked_out(own_rows, lambda name: rows[name][at_cls][:, None])
        informed = attended.sum(axis=(1, 2)) > 1
        tokens = rows["original_ids"][owners, columns]
        size, counted = tokens.max() + 1, informed[numbers]
        if "sides" in rows:
            shared = shared_labels(rows["original_ids"], abs(rows["sides"]), pair_numbers(rows))
            counted &= shared[owners, columns] != 1
        bags = np.unique(((np.cumsum(informed) - 1)[numbers] * size + tokens)[counted])
        positions = (owners * length + columns)[firsts[informed]]
        return Targets([positions], {"documents": bags // size, "labels": bags % size})

    @classmethod
    def counts(cls, batch: Batch) -> dict[str, int]:
        """Count each document's distinct tokens, so that the scrap at a row's end counts little."""
        return {cls.key("targets"): len(batch[f"{cls.name}/labels"])}

    def forward(
        self, hf_model: Any, states: Tensor, documents: Tensor, labels: Tensor
    ) -> dict[str, Tensor]:
        pooled = (self.own_pooler or hf_model.base_model.pooler.dense)(states).tanh()
        words = hf_model.get_output_embeddings().weight
        if len(words) != len(self.bias):  # DeBERTa names another layer, and decodes with these
            words = hf_model.get_input_embeddings().weight
        read = self.projection(pooled)
        counted, labels = labels != IGNORED, labels.clamp(min=0)
        weights = self.weights.index_select(0, labels) * counted
        masses, sizes = (
            weights.new_zeros(len(states)).index_add(0, documents, each)
            for each in (weights, counted.to(weights.dtype))
        )
        shares = weights * (sizes / masses.clamp(min=1e-9))[documents]
        if self.sample:
            real = documents[counted], labels[counted]
            at_labels, _ = sampled_log_softmax(read, words, self.bias, *real, self.sample)
            return {"loss": -(shares[counted] * at_labels).sum()}
        log_chances = (
            linear(read, words, self.bias).log_softmax(dim=-1, dtype=weights.dtype).flatten()
        )
        at_labels = log_chances.index_select(0, documents * len(self.bias) + labels)
        return {"loss": -(shares * at_labels).sum()}
