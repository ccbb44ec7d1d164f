"""One model's fine-tuning on one task: its rows, its batches and its predictions."""

import math
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from accelerate import Accelerator
from torch import Tensor

from pretrain.config.commands import FinetuneSettings, TuningLoopSettings
from pretrain.config.train import MOST_STEPS, LoopSettings
from pretrain.data.dataset import RankBatch
from pretrain.metrics import Metrics, Totals
from pretrain.model.inference import Row, by_text
from pretrain.tasks.dataset import TaskDataset
from pretrain.tasks.examples import Example
from pretrain.tasks.model import TaskModel
from pretrain.training.checkpoints import Progress
from pretrain.training.trainer import Trainer

_BASE_WIDTH = 768
_SCORINGS = 4


class Tuning:
    """The workload of a fine-tune, for the training loop."""

    scores_checkpoints = False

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
        batch_size = loop.batch_size or self.task.usual_batch_size
        self._dataset = TaskDataset(
            by_text(self.train), tokenizer.pad_token_id, batch_size, self._size, settings.seed, 16
        )
        width = getattr(model.hf_model.config, "hidden_size", _BASE_WIDTH)
        self.loop = _loop_settings(loop, self._dataset, width)
        self.trainer = Trainer(model, self.loop, settings.seed, accelerator)
        self._scored: Tensor | None = None  # the latest logits for the validation examples
        model.scale_kept_head(lambda each: self.task.by_example(each, self.logits(each)))

    def _encoded(self, examples: list[Example]) -> list[Row]:
        return list(self.task.encode(examples, self._tokenizer, self._length))

    def batches(self, progress: Progress) -> Generator[RankBatch]:
        accelerator = self.trainer.accelerator
        rank, world_size = accelerator.process_index, accelerator.num_processes
        return self._dataset.batches(progress.step, rank, world_size)

    def train_metrics(self, recent: Totals) -> Metrics:
        return {"loss": recent.mean("loss", "labels")}

    def plot_a_curve(self) -> None:
        """Score the validation examples a few times along the way, and not only at the end."""
        every = max(
            self._dataset.steps_per_epoch, math.ceil(self.trainer.schedule.last_step / _SCORINGS)
        )
        self.trainer.settings = self.loop = replace(self.loop, eval_every=every)

    def ignore_stop_after(self) -> None:
        self.trainer.settings = self.loop = replace(self.loop, stop_after=None)

    def score(self) -> Metrics:
        self._scored = self._logits(self.validation)
        return self.task.scores(self.task.by_example(self.task.validation, self._scored))

    def validation_logits(self) -> Tensor:
        """Return the finished model's. A job that resumes after its last step has none yet."""
        return self._logits(self.validation) if self._scored is None else self._scored

    def logits(self, examples: list[Example]) -> Tensor:
        """Return [labels, outputs] for the examples. Every rank must call this."""
        return self._logits(self._encoded(examples))

    def _logits(self, rows: list[Row]) -> Tensor:
        pad_id, accelerator = self._tokenizer.pad_token_id, self.trainer.accelerator
        return self.model.logits(rows, pad_id, self._size, accelerator)

    def seconds_to_score_a_token(self) -> float:
        rows, started = self.validation[: 2 * self._size], time.perf_counter()
        self._logits(rows)
        return (time.perf_counter() - started) / sum(len(row.input_ids) for row in rows)


def _loop_settings(settings: TuningLoopSettings, dataset: TaskDataset, width: int) -> LoopSettings:
    # The default rate is 5e-4 for a tiny model, and falls to BERT's 3e-5 at a width of 768.
    default_rate = float(f"{5e-4 * min(1.0, 128 / width) ** 1.5:.0e}")
    return LoopSettings(
        steps=settings.steps or settings.epochs_for(len(dataset.texts)) * dataset.steps_per_epoch,
        batch_size=dataset.batch_size,
        learning_rate=default_rate if settings.learning_rate is None else settings.learning_rate,
        warmup_share=settings.warmup_share,
        decay_share=1 - settings.warmup_share,
        weight_decay=settings.weight_decay,
        log_every=settings.log_every,
        eval_every=MOST_STEPS,
        save_every=settings.save_every,
        keep_checkpoints=1,
        stop_after=settings.stop_after,
    )
