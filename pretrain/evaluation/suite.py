"""The fixed masks under which models are compared, whatever they were trained with."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from torch.nn.functional import cross_entropy

from pretrain.arrays import IGNORED, Batch
from pretrain.boundaries.sources import BoundarySources
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows
from pretrain.data.rows import PADDING_DOCUMENT
from pretrain.data.text_pairs import packed_rows
from pretrain.evaluation.validation import EVALUATION_MASKING
from pretrain.files import atomic_file
from pretrain.masking.masker import DocumentMasker
from pretrain.metrics import Metrics, Totals
from pretrain.model.inference import Batching, Row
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
_SORTED_DOCUMENTS = 8192  # at a time
_TOP = 5


class Suite:
    def __init__(self, corpus: Corpus, most_rows: int | None, seed: int) -> None:
        split = corpus.validation
        boundaries = BoundarySources(_WORDS, corpus.tokenizer, lambda: split.tokens)
        unit_tags = {"word": boundaries.tags_of("word", split.tokens).tags}
        masks = key("evaluation", seed) if seed else key("evaluation")  # 0 gives those of `train`
        rows, ids = packed_rows(split), corpus.vocabulary
        self._sources = {
            name: MaskedRows(rows, DocumentMasker(strategy, ids), PLAIN_MLM, masks, unit_tags)
            for name, strategy in SUITE.items()
        }
        self.row_count = min(len(rows), most_rows or len(rows))
        self._row_length, self._ids, self._log_prior = split.row_length, ids, corpus.log_prior

    def score(self, name: str, model: Any, accelerator: Accelerator, batch_rows: int) -> Metrics:
        """Score a model under one of the masks. Every rank must call this."""
        commonest = np.argsort(-self._log_prior, kind="stable")[:_TOP]

        def score(rows: Sequence[int]) -> Iterator[Totals]:
            for document in self._documents(name, rows):
                labels = np.extract(document.labels != IGNORED, np.asarray(document.labels))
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
        """Mask each token in turn, with all the others in view (Salazar et al.)."""

        def copies(rows: Sequence[int]) -> Iterator[Row]:
            for shown, segments, labels, *_ in self._documents("token", rows):
                assert labels is not None
                text = np.where(labels == IGNORED, shown, labels)
                is_text = (text != self._ids.cls_id) & (text != self._ids.sep_id)
                for here in np.eye(len(text), dtype=bool)[is_text]:
                    masked = np.where(here, self._ids.mask_id, text)
                    yield Row(masked, segments, np.where(here, text, IGNORED))

        def score(rows: Sequence[int]) -> Iterator[Totals]:
            return _scored(model, copies(rows), batch_rows * self._row_length)

        rows = range(min(most_rows, self.row_count))
        totals = score_on_all_ranks(model, accelerator, rows, score, Totals())
        perplexity = math.exp(totals.mean("loss", "targets"))
        return {"pseudo_perplexity": perplexity, "pseudo_tokens": int(totals["targets"])}

    def write(self, path: Path) -> None:
        """Write a line for each document under each of the masks, as the model is given it."""
        with atomic_file(path) as partial, partial.open("w", encoding="utf-8") as file:
            for name in SUITE:
                for input_ids, segments, labels, *_ in self._documents(name, range(self.row_count)):
                    assert labels is not None
                    line = {
                        "masks": name,
                        "input_ids": input_ids.tolist(),
                        "labels": labels.tolist(),
                    }
                    line |= {} if segments is None else {"token_type_ids": segments.tolist()}
                    file.write(json.dumps(line) + "\n")

    def _documents(self, name: str, numbers: Sequence[int]) -> Iterator[Row]:
        """Yield each masked document of the rows as a row of its own, from `[CLS]` to `[SEP]`."""
        for first in range(0, len(numbers), _BLOCK_ROWS):
            rows = self._sources[name].read(np.array(numbers[first : first + _BLOCK_ROWS]))
            real = rows["document_ids"] != PADDING_DOCUMENT
            starts = np.flatnonzero(rows["position_ids"][real] == 0)[1:]
            arrays = (
                np.split(rows[array][real], starts) if array in rows else repeat(None)
                for array in ("input_ids", "token_type_ids", "labels")
            )
            yield from map(Row, *arrays)


def _scored(model: Any, documents: Iterable[Row], positions: int) -> Iterator[Totals]:
    # A batch holds documents of one length, because some architectures can see padding.
    batching = Batching(most_positions=positions, shortest_share=1)
    with_targets = (row for row in documents if np.any(row.labels != IGNORED))
    while rows := list(islice(with_targets, _SORTED_DOCUMENTS)):
        for _, batch in batching.batches(rows, 0, model.device):
            yield _sums(model, batch)


def _sums(model: Any, batch: Batch) -> Totals:
    labels = batch.pop("labels")
    targets = labels != IGNORED
    logits, labels = logits_at(model, targets, **batch)[0], labels[targets]
    right = logits.topk(_TOP).indices == labels[:, None]
    loss = cross_entropy(logits, labels, reduction="none").double().sum().item()
    return Totals(
        loss=loss, top1=int(right[:, 0].sum()), top5=int(right.sum()), targets=len(labels)
    )
