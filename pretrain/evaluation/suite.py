"""The fixed masks under which models are compared, whatever they were trained with."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch.nn.functional import cross_entropy

from pretrain.arrays import IGNORED, Ints
from pretrain.boundaries.sources import BoundarySources
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows
from pretrain.data.packing import PackedRows
from pretrain.evaluation.validation import EVALUATION_MASKING
from pretrain.files import atomic_file
from pretrain.masking.masker import DocumentMasker
from pretrain.metrics import Metrics, Totals
from pretrain.model.own_forward import logits_at
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.runtime.distributed import score_on_all_ranks
from pretrain.seeding import key

# Written out and not taken from the presets, so that scores stay comparable if those are tuned.
_WORDS = replace(EVALUATION_MASKING, unit="word")
SUITE = {
    "token": EVALUATION_MASKING,
    "word": _WORDS,
    "span": replace(
        _WORDS, selection="cover", rounding="up", span_weights=[0.8**k for k in range(10)]
    ),
}
_BLOCK_ROWS = 256  # read at a time
_TOP = 5


class MaskedDocument(NamedTuple):
    """From its `[CLS]` to its `[SEP]`."""

    input_ids: Ints
    labels: Ints


class Suite:
    def __init__(self, corpus: Corpus, most_rows: int | None, seed: int) -> None:
        split = corpus.validation
        boundaries = BoundarySources(_WORDS, corpus.tokenizer, lambda: split.tokens)
        unit_tags = {"word": boundaries.tags_of("word", split.tokens).tags}
        masks = key("evaluation", seed) if seed else key("evaluation")  # 0 gives those of `train`
        rows, ids = PackedRows(split), corpus.vocabulary
        self._sources = {
            name: MaskedRows(rows, DocumentMasker(strategy, ids), PLAIN_MLM, masks, unit_tags)
            for name, strategy in SUITE.items()
        }
        self.row_count = min(len(rows), most_rows or len(rows))
        self._row_length, self._ids, self._log_prior = split.row_length, ids, corpus.log_prior

    def score(self, name: str, model: Any, accelerator: Accelerator, batch_rows: int) -> Metrics:
        """Every rank must call this."""
        commonest = np.argsort(-self._log_prior, kind="stable")[:_TOP]

        def score(rows: Sequence[int]) -> Iterator[Totals]:
            for document in self._documents(name, rows):
                labels = document.labels[document.labels != IGNORED]
                right, loss = labels[:, None] == commonest, -self._log_prior[labels].sum().item()
                top1, top5 = int(right[:, 0].sum()), int(right.sum())
                yield Totals(unigram_loss=loss, unigram_top1=top1, unigram_top5=top5)
            yield from _scored(model, self._documents(name, rows), batch_rows * self._row_length)

        totals = score_on_all_ranks(model, accelerator, range(self.row_count), score, Totals())
        names = [prefix + name for prefix in ("", "unigram_") for name in ("loss", "top1", "top5")]
        means = {name: totals.mean(name, "targets") for name in names}
        return means | {"targets": int(totals["targets"])}

    def pseudo_perplexity(
        self, model: Any, accelerator: Accelerator, batch_rows: int, most_rows: int
    ) -> Metrics:
        """Salazar et al.: each token is masked in turn, with all the others in view."""

        def copies(rows: Sequence[int]) -> Iterator[MaskedDocument]:
            for shown, labels in self._documents("token", rows):
                text = np.where(labels == IGNORED, shown, labels)
                for here in np.eye(len(text), dtype=bool)[1:-1]:
                    masked = np.where(here, self._ids.mask_id, text)
                    yield MaskedDocument(masked, np.where(here, text, IGNORED))

        def score(rows: Sequence[int]) -> Iterator[Totals]:
            return _scored(model, copies(rows), batch_rows * self._row_length)

        rows = range(min(most_rows, self.row_count))
        totals = score_on_all_ranks(model, accelerator, rows, score, Totals())
        perplexity = math.exp(totals.mean("loss", "targets"))
        return {"pseudo_perplexity": perplexity, "pseudo_tokens": int(totals["targets"])}

    def write(self, path: Path) -> None:
        """A line for each document under each of the masks, as the model is given it."""
        with atomic_file(path) as partial, partial.open("w", encoding="utf-8") as file:
            for name in SUITE:
                for input_ids, labels in self._documents(name, range(self.row_count)):
                    line = {
                        "masks": name,
                        "input_ids": input_ids.tolist(),
                        "labels": labels.tolist(),
                    }
                    file.write(json.dumps(line) + "\n")

    def _documents(self, name: str, numbers: Sequence[int]) -> Iterator[MaskedDocument]:
        source, ids = self._sources[name], self._ids
        for first in range(0, len(numbers), _BLOCK_ROWS):
            documents = source.examples(np.array(numbers[first : first + _BLOCK_ROWS])).documents
            masked, ends = source.masker(documents), np.cumsum(documents.lengths)[:-1]
            pieces = np.split(masked.input_ids, ends), np.split(masked.labels, ends)
            for shown, labels in zip(*pieces, strict=True):
                yield MaskedDocument(
                    np.hstack([ids.cls_id, shown, ids.sep_id]),
                    np.hstack([IGNORED, labels, IGNORED]),
                )


def _scored(model: Any, documents: Iterable[MaskedDocument], positions: int) -> Iterator[Totals]:
    """A batch holds documents of one length, because some architectures can see padding."""
    waiting: dict[int, list[MaskedDocument]] = {}
    for document in documents:
        if (document.labels != IGNORED).any():
            waiting.setdefault(length := len(document.labels), []).append(document)
            if (len(waiting[length]) + 1) * length > positions:
                yield _sums(model, waiting.pop(length))
    yield from (_sums(model, batch) for batch in waiting.values())


def _sums(model: Any, batch: list[MaskedDocument]) -> Totals:
    """By any Hugging Face masked language model."""
    input_ids, labels = (
        torch.from_numpy(np.stack(arrays)).to(model.device) for arrays in zip(*batch, strict=True)
    )
    targets = labels != IGNORED
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
    logits, labels = logits_at(model, targets, **inputs)[0], labels[targets]
    right = logits.topk(_TOP).indices == labels[:, None]
    loss = cross_entropy(logits, labels, reduction="none").double().sum().item()
    return Totals(
        loss=loss, top1=int(right[:, 0].sum()), top5=int(right.sum()), targets=len(labels)
    )
