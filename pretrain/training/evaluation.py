"""Scoring held-out text under one fixed masking, whatever the training strategy and seed."""

from dataclasses import dataclass

import numpy as np
import torch
from accelerate.utils import send_to_device

from pretrain.data.corpus import Corpus
from pretrain.data.stream import MaskedRows
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import Strategy
from pretrain.model.batch import Batch, as_batch
from pretrain.reports.blanks import FilledBlank, filled_blank
from pretrain.seeding import key
from pretrain.settings import LoopSettings
from pretrain.training.learner import Learner

# Every target is hidden. A target left in view can be copied, which would beat the unigram
# baseline with nothing learnt from context.
EVALUATION_MASKING = Strategy(selection="budget", rate=0.15, mask_share=1.0, random_share=0.0)
_SAMPLE_ROWS = 8


@dataclass(frozen=True)
class Score:
    loss: float
    accuracy: float
    unigram_loss: float  # of guessing the same targets by their frequency in the training text
    targets: int


class Evaluator:
    def __init__(self, corpus: Corpus, settings: LoopSettings) -> None:
        packed = corpus.validation.rows
        masker = DocumentMasker(EVALUATION_MASKING, corpus.vocabulary)
        # The rows come shuffled, so the first of them are a fair sample.
        self._rows = MaskedRows(packed, masker, seed=key("evaluation"))
        self.row_count = min(len(packed), settings.eval_rows or len(packed))
        self._batch_size = settings.micro_batch_size
        self._log_prior = torch.from_numpy(corpus.log_prior)
        self._tokenizer = corpus.tokenizer

    @torch.no_grad()
    def score(self, learner: Learner) -> Score:
        """Every rank must call this. Each row is scored once, by one of them."""
        accelerator = learner.accelerator
        learner.model.eval()
        sums = torch.zeros(4, dtype=torch.float64)
        firsts = range(0, self.row_count, self._batch_size)
        for first in firsts[accelerator.process_index :: accelerator.num_processes]:
            batch = self._batch(first, self._batch_size)
            answers = batch["answers"]
            outcome = learner.model(send_to_device(batch, accelerator.device))
            guessing = -self._log_prior[answers].sum()
            sums += torch.tensor([*outcome.tolist(), guessing, len(answers)], dtype=sums.dtype)
        loss, correct, unigram_loss, targets = learner.sum_over_ranks(sums).tolist()
        return Score(loss / targets, correct / targets, unigram_loss / targets, int(targets))

    @torch.no_grad()
    def samples(self, learner: Learner) -> list[FilledBlank]:
        """The middle word target of each of the first rows, whether it was guessed or not."""
        learner.model.eval()
        blanks = []
        for row in range(min(_SAMPLE_ROWS, self.row_count)):
            rows = self._rows.read(np.array([row]))
            batch = as_batch(rows)
            logits = learner.model.target_logits(send_to_device(batch, learner.accelerator.device))
            guesses = logits[:, : len(self._tokenizer)].topk(3).indices.cpu().numpy()
            arrays = {name: array[0] for name, array in rows.items()}
            blanks.append(filled_blank(arrays, guesses, self._tokenizer))
        return blanks

    def _batch(self, first: int, size: int) -> Batch:
        return as_batch(self._rows.read(np.arange(first, min(first + size, self.row_count))))
