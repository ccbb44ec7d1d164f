"""Scoring held-out text: under one fixed masking for every run, and under its own objective."""

from collections.abc import Iterator

import numpy as np
import torch
from accelerate.utils import send_to_device

from pretrain.arrays import Ints
from pretrain.corpus.splits import Corpus
from pretrain.data.collate import as_batch
from pretrain.data.dataset import MaskedRows
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import Strategy
from pretrain.metrics import Tally
from pretrain.reports.predictions import FilledBlank, filled_blank
from pretrain.seeding import key
from pretrain.settings.train import LoopSettings
from pretrain.training.trainer import Trainer

# Every target is hidden. A target left in view can be copied, which would beat the unigram
# baseline with nothing learnt from context.
EVALUATION_MASKING = Strategy(selection="budget", rate=0.15, mask_share=1.0, random_share=0.0)
_SAMPLE_ROWS = 8

Score = dict[str, float]


class Evaluator:
    def __init__(self, corpus: Corpus, own: MaskedRows | None, settings: LoopSettings) -> None:
        """`own` is the validation text under the run's objective, where that says more."""
        masker = DocumentMasker(EVALUATION_MASKING, corpus.vocabulary)
        self._blanks = MaskedRows(corpus.validation.rows, masker, seed=key("evaluation"))
        self._own, self._settings = own, settings
        self._log_prior = torch.from_numpy(corpus.log_prior)
        self._tokenizer = corpus.tokenizer
        self.row_count = self._count(self._blanks)

    def score(self, trainer: Trainer) -> Score:
        """Every rank must call this. A unigram loss is that of guessing by frequency."""
        tally, unigram_loss = self._totals(trainer, self._blanks)
        score = {
            "loss": tally.mean_loss,
            "accuracy": tally.accuracy,
            "unigram_loss": unigram_loss,
            "targets": int(tally.targets),
        }
        if self._own:
            tally, unigram_loss = self._totals(trainer, self._own)
            score |= tally.of_heads | {
                "objective_loss": tally.mean_loss,
                "objective_accuracy": tally.accuracy,
                "objective_unigram_loss": unigram_loss,
            }
        return score

    @torch.no_grad()
    def samples(self, trainer: Trainer) -> list[FilledBlank]:
        """The middle word target of each of the first rows, whether it was guessed or not."""
        trainer.model.eval()
        blanks = []
        for number in range(min(_SAMPLE_ROWS, self.row_count)):
            rows = self._blanks.read(np.array([number]))
            batch = send_to_device(as_batch(rows), trainer.accelerator.device)
            with trainer.accelerator.autocast():
                logits = trainer.model.target_logits(batch)
            guesses = logits[:, : len(self._tokenizer)].topk(3).indices.cpu().numpy()
            row = {name: array[0] for name, array in rows.items()}
            blanks.append(filled_blank(row, guesses, self._tokenizer))
        return blanks

    @torch.no_grad()
    def _totals(self, trainer: Trainer, source: MaskedRows) -> tuple[Tally, float]:
        trainer.model.eval()
        sums = torch.zeros(13, dtype=torch.float64)
        for numbers in self._my_batches(trainer, source):
            rows, counts = source.counted(numbers, progress=1.0)
            batch = as_batch(rows)
            outcome = trainer.model(send_to_device(batch, trainer.accelerator.device))
            guessing = -self._log_prior[batch["answers"]].sum().item()
            sums += torch.tensor([*outcome.tolist(), *counts, guessing], dtype=sums.dtype)
        *totals, guessing = trainer.sum_over_ranks(sums).tolist()
        tally = Tally(*totals)
        return tally, guessing / max(1.0, tally.targets)

    def _my_batches(self, trainer: Trainer, source: MaskedRows) -> Iterator[Ints]:
        """Each row is scored once, by one rank."""
        count, size = self._count(source), self._settings.micro_batch_size
        rank, ranks = trainer.accelerator.process_index, trainer.accelerator.num_processes
        for first in range(0, count, size)[rank::ranks]:
            yield np.arange(first, min(first + size, count))

    def _count(self, source: MaskedRows) -> int:
        """The rows come shuffled, so the first of them are a fair sample."""
        return min(len(source.packed), self._settings.eval_rows or len(source.packed))
