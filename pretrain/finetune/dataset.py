"""The steps of fine-tuning, which come out the same however their rows are divided."""

import math
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, send_to_device

from pretrain.arrays import IGNORED, Batch, Ints
from pretrain.finetune.encoding import Row, padded
from pretrain.finetune.model import Classifier
from pretrain.runtime.allocator import keep_freed_memory, release_freed_memory
from pretrain.seeding import derive, key, permute
from pretrain.settings.commands import TuningLoopSettings
from pretrain.settings.train import LoopSettings
from pretrain.training.optimiser import learning_rate, make_optimiser

_SORTED_BATCHES = 16  # so many at a time are sorted by length, to save padding
_STEPS_BETWEEN_RELEASES = 50


def default_learning_rate(width: int) -> float:
    """5e-4 for a tiny model, falling to BERT's usual 3e-5 at a width of 768."""
    return float(f"{5e-4 * min(1.0, 128 / width) ** 1.5:.0e}")


class Tuner:
    def __init__(
        self,
        model: Classifier,
        rows: list[Row],
        pad_id: int,
        settings: TuningLoopSettings,
        seed: int,
        accelerator: Accelerator,
    ) -> None:
        self._rows, self._pad_id, self._seed, self._accelerator = rows, pad_id, seed, accelerator
        self.steps_per_epoch = math.ceil(len(rows) / settings.batch_size)
        rate = settings.learning_rate
        self.schedule = LoopSettings(
            steps=settings.steps or settings.epochs * self.steps_per_epoch,
            batch_size=settings.batch_size,
            micro_batch_size=settings.micro_batch_size,
            learning_rate=default_learning_rate(model.stock.config.hidden_size)
            if rate is None
            else rate,
            warmup_share=settings.warmup_share,
            decay_share=1 - settings.warmup_share,
            weight_decay=settings.weight_decay,
        )
        if accelerator.device.type == "cpu":
            keep_freed_memory()
        self._model = model.to(accelerator.device)
        self._synchronised, self._optimiser = accelerator.prepare(
            model, make_optimiser(model, self.schedule)
        )

    def batches(self) -> Iterator[tuple[int, Ints]]:
        """Each step, with its rows over all ranks."""
        size, count = self.schedule.batch_size, len(self._rows)
        lengths = np.array([len(row.input_ids) for row in self._rows])
        for step in range(self.schedule.steps):
            epoch, turn = divmod(step, self.steps_per_epoch)
            if not turn:
                of_rows, of_turns = derive(key(self._seed, "examples", epoch), [0, 1])
                order = permute(np.arange(count), count, of_rows)
                groups = np.arange(count) // (size * _SORTED_BATCHES)
                order = order[np.lexsort((lengths[order], groups))]
                turns = permute(np.arange(self.steps_per_epoch), self.steps_per_epoch, of_turns)
            yield step + 1, order[turns[turn] * size :][:size]

    def step(self, step: int, numbers: Ints) -> float:
        """Returns the mean loss over all ranks' labels."""
        accelerator, size = self._accelerator, self.schedule.micro_batch_size
        self._model.train()
        labels = sum(int((self._rows[number].labels != IGNORED).sum()) for number in numbers)
        mine = np.array_split(numbers, accelerator.num_processes)[accelerator.process_index]
        # A rank left without rows must still join in the gradient exchange.
        parts = [mine[first : first + size] for first in range(0, len(mine), size)] or [numbers[:1]]
        weight = (len(mine) > 0) / labels
        averaged_over = accelerator.num_processes * accelerator.gradient_accumulation_steps
        total = torch.zeros((), device=accelerator.device)
        for index, part in enumerate(parts):
            torch.manual_seed(key(self._seed, "dropout", step, accelerator.process_index, index))
            last = index == len(parts) - 1
            with nullcontext() if last else accelerator.no_sync(self._synchronised):
                loss = weight * self._synchronised(self._batch([self._rows[n] for n in part]))
                accelerator.backward(loss * averaged_over)
            total += loss.detach()
        accelerator.clip_grad_norm_(self._model.parameters(), self.schedule.max_grad_norm)
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate(step, self.schedule)
        self._optimiser.step()
        self._optimiser.zero_grad()
        if step % _STEPS_BETWEEN_RELEASES == 0:
            release_freed_memory()
        return float(accelerator.reduce(total, "sum"))

    @torch.no_grad()
    def predict(self, rows: list[Row]) -> list[int]:
        """The label ids at the rows' answer slots, in order. Every rank must call this."""
        accelerator, size = self._accelerator, self.schedule.micro_batch_size
        self._model.eval()
        by_length = sorted(range(len(rows)), key=lambda number: len(rows[number].input_ids))
        mine = by_length[accelerator.process_index :: accelerator.num_processes]
        answers = []
        for first in range(0, len(mine), size):
            numbers = mine[first : first + size]
            with accelerator.autocast():
                logits = self._model.logits(self._batch([rows[number] for number in numbers]))
            for number, guesses in zip(numbers, logits.argmax(dim=-1).tolist(), strict=True):
                answers.append((number, [guesses[slot] for slot in rows[number].answer_slots]))
        return [guess for _, guesses in sorted(gather_object(answers)) for guess in guesses]

    def _batch(self, rows: list[Row]) -> Batch:
        batch: Batch = send_to_device(padded(rows, self._pad_id), self._accelerator.device)
        return batch
