"""One model's fine-tuning on one task: its rows, steps and predictions."""

import math
import time
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from accelerate import Accelerator

from pretrain.config.commands import FinetuneSettings, TuningLoopSettings
from pretrain.config.train import LoopSettings
from pretrain.errors import require
from pretrain.metrics import Metrics
from pretrain.tasks.dataset import Row, TaskDataset
from pretrain.tasks.examples import Example
from pretrain.tasks.model import TaskModel
from pretrain.training.trainer import PendingStep, Trainer

_BASE_WIDTH = 768
_LOG_EVERY = 20


class Tuning:
    def __init__(
        self,
        model: TaskModel,
        tokenizer: Any,
        length: int,
        settings: FinetuneSettings,
        accelerator: Accelerator,
    ) -> None:
        self.model, self.task, loop = model, model.task, settings.train
        self._tokenizer, self._length, self._size = tokenizer, length, loop.micro_batch_size
        self.train, self.validation = map(self._encoded, (self.task.train, self.task.validation))
        batch_size = loop.batch_size_for(self.task.unit == "words")
        self._dataset = TaskDataset(
            self.train, tokenizer.pad_token_id, batch_size, self._size, settings.seed
        )
        width = getattr(model.hf_model.config, "hidden_size", _BASE_WIDTH)
        self.loop = _loop_settings(loop, self._dataset, width)
        self._trainer = Trainer(model, self.loop, settings.seed, accelerator)
        self.predicted: list[list[Any]] = []  # for the validation examples, as last scored

    def _encoded(self, examples: list[Example]) -> list[Row]:
        return list(self.task.encode(examples, self._tokenizer, self._length))

    def predict(self, examples: list[Example], rows: list[Row] | None = None) -> list[list[Any]]:
        """Every rank must call this."""
        pad_id, accelerator = self._tokenizer.pad_token_id, self._trainer.accelerator
        rows = rows or self._encoded(examples)
        return self.model.predict(examples, rows, pad_id, self._size, accelerator)

    def sample_pace(self, most_seconds: float) -> tuple[float, float]:
        """The seconds that a token takes to train on and to score. This trains the model."""
        trainer, seconds, tokens = self._trainer, 0.0, 0.0
        for batch in self._dataset.batches(max(2, trainer.schedule.last_step), 0, 1):
            started = time.perf_counter()
            trainer.read([trainer.step(batch)])
            if batch.step > 1:  # the first is slow
                seconds += time.perf_counter() - started
                tokens += batch.counts["tokens"]
            if seconds > most_seconds:
                break
        rows, started = self.validation[: 2 * self._size], time.perf_counter()
        self.predict([], rows)
        scored = sum(len(row.input_ids) for row in rows)
        return seconds / tokens, (time.perf_counter() - started) / scored

    def steps(self, score_each_epoch: bool = True) -> Iterator[Metrics]:
        """Yields the lines to log. The last has the validation scores."""
        trainer, dataset = self._trainer, self._dataset
        accelerator, last = trainer.accelerator, trainer.schedule.last_step
        pending, started = list[PendingStep](), time.perf_counter()
        for batch in dataset.batches(last, accelerator.process_index, accelerator.num_processes):
            step = batch.step
            pending.append(trainer.step(batch))
            ends_epoch = step % dataset.steps_per_epoch == 0 or step == last
            if not ends_epoch and step % _LOG_EVERY:
                continue
            recent = trainer.read(pending)
            for taken, result in enumerate(recent, step - len(recent) + 1):
                require(
                    math.isfinite(result.loss),
                    f"The loss is not finite at step {taken}. Lower the learning rate.",
                )
            tokens = sum(result.totals["tokens"] for result in recent)
            metrics = {
                "step": step,
                "train/loss": fmean(result.loss for result in recent),
                "train/lr": trainer.schedule.rate(step, trainer.settings),
                "train/tokens_per_second": tokens / (time.perf_counter() - started),
            }
            if step == last or (ends_epoch and score_each_epoch):
                self.predicted = self.predict(self.task.validation, self.validation)
                metrics |= {f"eval/{k}": v for k, v in self.task.scores(self.predicted).items()}
            yield metrics
            pending, started = [], time.perf_counter()


def _loop_settings(settings: TuningLoopSettings, dataset: TaskDataset, width: int) -> LoopSettings:
    """The default rate is 5e-4 for a tiny model, and falls to BERT's 3e-5 at a width of 768."""
    default_rate = float(f"{5e-4 * min(1.0, 128 / width) ** 1.5:.0e}")
    return LoopSettings(
        steps=settings.steps or settings.epochs_for(len(dataset.rows)) * dataset.steps_per_epoch,
        batch_size=dataset.batch_size,
        learning_rate=default_rate if settings.learning_rate is None else settings.learning_rate,
        warmup_share=settings.warmup_share,
        decay_share=1 - settings.warmup_share,
        weight_decay=settings.weight_decay,
    )
