"""Scoring held-out text: under one fixed masking for every run, and under its own objective."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

from pretrain.arrays import IGNORED, Ints
from pretrain.config.train import CPU_MICRO_BATCH, LoopSettings
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows
from pretrain.data.rows import Rows
from pretrain.data.text_pairs import packed_rows
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import Strategy
from pretrain.metrics import Metrics, Totals
from pretrain.objectives.mlm import PLAIN_MLM, MLMLoss
from pretrain.objectives.model import MaskedLM
from pretrain.runtime.distributed import score_on_all_ranks
from pretrain.seeding import key

# Every target is hidden. A target left in view can be copied, which would beat the unigram
# baseline with nothing learnt from context.
EVALUATION_MASKING = Strategy(selection="budget", rate=0.15, mask_share=1.0, random_share=0.0)
_SAMPLE_ROWS = 8
_CONTEXT_TOKENS = 6


class Sample(NamedTuple):
    text: str
    label: str
    predictions: str


class Evaluator:
    def __init__(
        self,
        model: MaskedLM,
        accelerator: Accelerator,
        corpus: Corpus,
        own: MaskedRows | None,
        settings: LoopSettings,
    ) -> None:
        # `own` is the validation text under the run's objective, where that says more.
        self._model, self._accelerator, self._settings = model, accelerator, settings
        masker = DocumentMasker(EVALUATION_MASKING, corpus.vocabulary)
        objective = PLAIN_MLM if own else model.objective  # with any auxiliary losses
        self._fixed = MaskedRows(
            packed_rows(corpus.validation), masker, objective, key("evaluation")
        )
        self._general = (
            None
            if corpus.general is None
            else replace(self._fixed, packed=packed_rows(corpus.general), objective=PLAIN_MLM)
        )
        self._own, self._tokenizer = own, corpus.tokenizer
        self._log_prior = torch.from_numpy(corpus.log_prior)
        self.row_count = self._count(self._fixed)

    def score(self, most_rows: int | None = None) -> Metrics:
        """Score the held-out text, beside predicting by frequency. Every rank must call this."""
        metrics = self._metrics(self._fixed, most_rows)
        if self._own:
            own = self._metrics(self._own, most_rows)
            for name in ("loss", "accuracy", "unigram_loss"):
                metrics[f"objective_{name}"] = own[name]
            metrics |= {name: value for name, value in own.items() if name not in metrics}
        return metrics

    def general_loss(self) -> float | None:
        """Return the loss on any `data.general`. Every rank must call this."""
        return None if self._general is None else self._metrics(self._general, None)["loss"]

    @torch.no_grad()
    def samples(self) -> list[Sample]:
        """Return a target from the middle of each of the first rows, with its predictions."""
        self._model.eval()
        samples = []
        for number in range(min(_SAMPLE_ROWS, self.row_count)):
            rows = self._fixed.read(np.array([number]))
            batch = send_to_device(PLAIN_MLM.collate(rows), self._accelerator.device)
            with self._accelerator.autocast():
                logits = self._model.target_logits(batch)
            predictions = logits[:, : len(self._tokenizer)].topk(3).indices.cpu().numpy()
            row = {name: array[0] for name, array in rows.items()}
            samples.append(sample_of(row, predictions, self._tokenizer))
        return samples

    def _metrics(self, rows: MaskedRows, most_rows: int | None) -> Metrics:
        count = min(self._count(rows), most_rows or len(rows.packed))
        size = self._settings.micro_batch_size or CPU_MICRO_BATCH

        def score(firsts: Sequence[int]) -> Iterator[Totals]:
            for first in firsts:
                numbers = np.arange(first, min(first + size, count))
                (batch,), counts = rows.batches(numbers, size, progress=1.0)
                sums = self._model(send_to_device(batch, self._accelerator.device))
                sums["unigram_loss"] = -self._log_prior[batch[f"{MLMLoss.name}/labels"]].sum()
                yield counts + {name: value.item() for name, value in sums.items()}

        firsts = range(0, count, size)
        totals = score_on_all_ranks(self._model, self._accelerator, firsts, score, Totals())
        return self._model.objective.metrics(totals) | {
            "unigram_loss": totals.mean("unigram_loss", "targets"),
            "targets": int(totals["targets"]),
        }

    def _count(self, rows: MaskedRows) -> int:
        """Count the rows to score. They come shuffled, so the first ones are a fair sample."""
        return min(len(rows.packed), self._settings.eval_rows or len(rows.packed))


def sample_of(row: Rows, predictions: Ints, tokenizer: Any) -> Sample:
    """Describe one target of a row. `predictions` holds the best ids for each of its targets."""

    def token(token_id: int) -> str:
        return str(tokenizer.decode([token_id]).strip())

    positions = np.flatnonzero(row["labels"] != IGNORED)
    words = [
        index for index, label in enumerate(row["labels"][positions]) if token(label).isalpha()
    ]
    target = words[len(words) // 2] if words else 0
    position = positions[target]
    document = np.flatnonzero(row["document_ids"] == row["document_ids"][position])
    start = max(document[0] + 1, position - _CONTEXT_TOKENS)
    stop = min(document[-1], position + 1 + _CONTEXT_TOKENS)
    before = tokenizer.decode(row["input_ids"][start:position].tolist())
    after = tokenizer.decode(row["input_ids"][position + 1 : stop].tolist())
    return Sample(
        text=" ".join(f"{before} ____ {after}".split()),
        label=token(row["labels"][position]),
        predictions="  ".join(token(each) for each in predictions[target]),
    )
