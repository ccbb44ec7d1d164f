"""The fixed masks under which models are compared, whatever they were trained with."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from pretrain.arrays import IGNORED, runs
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows
from pretrain.data.rows import PADDING_DOCUMENT
from pretrain.evaluation.scoring import TOP, Blanked, summed_scores
from pretrain.evaluation.validation import EVALUATION_MASKING
from pretrain.files import atomic_file
from pretrain.masking.masker import DocumentMasker
from pretrain.seeding import key
from pretrain.units.sources import BoundarySources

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


class Suite:
    def __init__(self, corpus: Corpus, most_rows: int | None, seed: int) -> None:
        split = corpus.validation
        boundaries = BoundarySources(_WORDS, corpus.tokenizer, lambda: split.tokens)
        layers = {"word": boundaries.layer("word", split.tokens).tags}
        masks = key("evaluation", seed) if seed else key("evaluation")  # 0 gives those of `train`
        self._sources = {
            name: MaskedRows(split.rows, DocumentMasker(strategy, corpus.vocabulary), masks, layers)
            for name, strategy in SUITE.items()
        }
        self.row_count = min(len(split.rows), most_rows or len(split.rows))
        self._row_length, self._mask_id = split.row_length, corpus.vocabulary.mask_id
        self._log_prior = corpus.log_prior

    def score(
        self, name: str, model: Any, accelerator: Accelerator, batch_rows: int
    ) -> dict[str, float]:
        """Every rank must call this."""
        commonest = np.argsort(-self._log_prior, kind="stable")[:TOP]
        guessing = np.zeros(4)

        def counted() -> Iterator[Blanked]:
            for document in self._documents(name, self._mine(self.row_count, accelerator)):
                answers = document.labels[document.labels != IGNORED]
                right = answers[:, None] == commonest
                loss = -self._log_prior[answers].sum()
                guessing[:] += loss, right[:, 0].sum(), right.sum(), len(answers)
                yield document

        sums = summed_scores(model, counted(), batch_rows * self._row_length)
        both = torch.cat([sums, torch.from_numpy(guessing).to(sums.device)])
        *totals, targets = accelerator.reduce(both, "sum").tolist()
        names = [prefix + name for prefix in ("", "unigram_") for name in ("loss", "top1", "top5")]
        means = {name: total / targets for name, total in zip(names, totals, strict=True)}
        return means | {"targets": int(targets)}

    def pseudo_perplexity(
        self, model: Any, accelerator: Accelerator, batch_rows: int, most_rows: int
    ) -> dict[str, float]:
        """Salazar et al.: each token is hidden in turn, with all the others in view."""
        tokens = 0

        def copies() -> Iterator[Blanked]:
            nonlocal tokens
            rows = self._mine(min(most_rows, self.row_count), accelerator)
            for shown, labels in self._documents("token", rows):
                text = np.where(labels == IGNORED, shown, labels)
                for place in range(1, len(text) - 1):
                    blank = np.arange(len(text)) == place
                    tokens += 1
                    yield Blanked(
                        np.where(blank, self._mask_id, text), np.where(blank, text, IGNORED)
                    )

        loss = summed_scores(model, copies(), batch_rows * self._row_length)[0]
        total, count = accelerator.reduce(torch.stack([loss, loss.new_tensor(tokens)]), "sum")
        return {"pseudo_perplexity": math.exp(total / count), "pseudo_tokens": int(count)}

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

    @staticmethod
    def _mine(count: int, accelerator: Accelerator) -> range:
        return range(accelerator.process_index, count, accelerator.num_processes)

    def _documents(self, name: str, numbers: range) -> Iterator[Blanked]:
        for first in range(0, len(numbers), _BLOCK_ROWS):
            rows = self._sources[name].read(np.array(numbers[first : first + _BLOCK_ROWS]))
            real = rows["document_ids"] != PADDING_DOCUMENT
            starts = runs(rows["position_ids"][real] == 0)[0][1:]
            pieces = (np.split(rows[array][real], starts) for array in Blanked._fields)
            # Copies, or a document that waits for its batch would keep its whole block alive.
            yield from (Blanked(a.copy(), b.copy()) for a, b in zip(*pieces, strict=True))
