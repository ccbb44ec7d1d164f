"""One model's fine-tuning on one task: its rows, its batches and its logits."""

import math
import time
from collections.abc import Generator
from dataclasses import replace
from statistics import fmean
from typing import Any

from accelerate import Accelerator
from torch import Tensor

from pretrain.config.commands import FinetuneSettings
from pretrain.config.train import MOST_STEPS, LoopSettings
from pretrain.data.dataset import RankBatch
from pretrain.errors import require
from pretrain.metrics import Metrics, Totals
from pretrain.model.architectures import width_of
from pretrain.model.encoder import shows_first_layer
from pretrain.model.inference import Row, by_text
from pretrain.model.matching import is_new_to_pairs
from pretrain.objectives.auxiliary.shared_tokens import NEEDS_A_FIRST_LAYER
from pretrain.tasks.dataset import TaskDataset
from pretrain.tasks.examples import Example
from pretrain.tasks.model import TaskModel
from pretrain.tasks.rule import Plan, plan_of
from pretrain.tasks.scoring import Predicted, prefixed
from pretrain.training.checkpoints import Progress
from pretrain.training.trainer import Trainer

_CURVE_POINTS, _CURVE_EXAMPLES = 6, 300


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
        self.model, self.task, self.settings = model, model.task, settings
        self.tokenizer, self.length, loop = tokenizer, length, settings.train
        self.train, self.validation = map(self.encoded, (self.task.train, self.task.validation))
        self.plan, self._dataset = self._planned()
        model.follow(self.plan)
        steps = LoopSettings(
            steps=self.plan.steps,
            batch_size=self.plan.batch_size,
            learning_rate=self.plan.learning_rate,
            warmup_share=loop.warmup_share,
            decay_share=1 - loop.warmup_share,
            weight_decay=loop.weight_decay,
            log_every=loop.log_every,
            eval_every=MOST_STEPS,
            save_every=loop.save_every,
            keep_checkpoints=1,
            stop_after=loop.stop_after,
        )
        self.trainer = Trainer(model, steps, settings.seed, accelerator)
        self._step, self._final_logits = 0, list[Tensor]()
        model.scale_kept_head(lambda each: self.task.by_example(each, self.logits(each)))

    def _planned(self) -> tuple[Plan, TaskDataset]:
        loop, texts = self.settings.train, by_text(self.train)
        width = width_of(self.model.hf_model.config)
        tokens = fmean(len(row.input_ids) for row in self.train)
        plan = plan_of(loop, self.task, len(texts), tokens, width)
        # With an untrained [CLS], or no dropout to blunt the perturbation, nothing would be learnt.
        is_too_weak = not self.model.has_trained_pooler or self.settings.model.dropout == 0
        if loop.adversarial is None and is_too_weak:
            plan = plan._replace(adversarial=0.0)
        plan = plan._replace(shared_tokens=self._shared_tokens_weight())
        if plan.shared_tokens and self.train[0].token_type_ids is not None:
            self.model.start_comparing(self.train, self.tokenizer.cls_token_id)
        return plan, self._dataset_of(texts, plan)

    def _shared_tokens_weight(self) -> float:
        """Return the weight of the shared-token loss.

        By default, a model gets that loss if it was pretrained with it, or never saw a pair.
        """
        loop, hf_model = self.settings.train, self.model.hf_model
        lack = None if shows_first_layer(hf_model.config) else NEEDS_A_FIRST_LAYER
        lack = lack if self.task.has_pairs else "the task has no pairs"
        require(
            not (lack and loop.shared_tokens),
            f"A weight for shared_tokens would have no effect: {lack}. Leave it out.",
        )
        if lack or loop.shared_tokens is not None or loop.rule == "short":
            return loop.shared_tokens or 0.0
        had_it = getattr(hf_model.config, "pretraining", {}).get("shared_tokens", False)
        return float((had_it and self.model.is_pretrained) or is_new_to_pairs(hf_model))

    def _dataset_of(self, texts: list[list[Row]], plan: Plan) -> TaskDataset:
        tokenizer, sizes = self.tokenizer, (plan.batch_size, self.settings.train.micro_batch_size)
        dataset = TaskDataset(texts, tokenizer.pad_token_id, *sizes, self.settings.seed)
        return replace(dataset, sep_id=tokenizer.sep_token_id) if plan.shared_tokens else dataset

    def plot_a_curve(self) -> None:
        """Make training score the validation examples, or a sample, at a few of its steps."""
        every = max(self._dataset.steps_per_epoch, math.ceil(self.plan.steps / _CURVE_POINTS))
        self.trainer.settings = replace(self.trainer.settings, eval_every=every)

    def ignore_stop_after(self) -> None:
        self.trainer.settings = replace(self.trainer.settings, stop_after=None)

    def encoded(self, examples: list[Example]) -> list[Row]:
        return list(self.task.encode(examples, self.tokenizer, self.length))

    def batches(self, progress: Progress) -> Generator[RankBatch]:
        accelerator = self.trainer.accelerator
        rank, world_size = accelerator.process_index, accelerator.num_processes
        for batch in self._dataset.batches(progress.step, rank, world_size):
            self._step = batch.step
            yield batch

    def train_metrics(self, recent: Totals) -> Metrics:
        return {"loss": recent.mean("loss", "labels")}

    def score(self) -> Metrics:
        """Score a sample of many validation examples, and at the last step all of them."""
        task, found = self.task, {}
        is_last, are_many = self._step == self.plan.steps, len(task.validation) > _CURVE_EXAMPLES
        if is_last:
            found = Predicted(task, self.validation_logits()).scores()
        if self.trainer.settings.eval_every < MOST_STEPS and (are_many or not is_last):
            sample = replace(task, train=task.validation).with_fewer_examples(_CURVE_EXAMPLES).train
            scores = Predicted.of(task, sample, self.logits(sample)).scores()
            found |= prefixed("sample", scores) if are_many else scores
        return found

    def validation_logits(self) -> Tensor:
        """Finish the model, and return its logits. Every rank must call this."""
        if not self._final_logits:
            sample = self.task.with_fewer_examples(_CURVE_EXAMPLES).train
            self.model.share_out_classes(lambda: self.logits(sample))
            self._final_logits = [self.logits_of_rows(self.validation)]
        return self._final_logits[0]

    def logits(self, examples: list[Example]) -> Tensor:
        """Return [labels, outputs] for the examples. Every rank must call this."""
        return self.logits_of_rows(self.encoded(examples))

    def logits_of_rows(self, rows: list[Row]) -> Tensor:
        pad_id, size = self.tokenizer.pad_token_id, self.settings.train.micro_batch_size
        return self.model.logits(rows, pad_id, size, self.trainer.accelerator)

    def seconds_to_score_a_token(self) -> float:
        rows = self.validation[: 2 * self.settings.train.micro_batch_size]
        started = time.perf_counter()
        self.logits_of_rows(rows)
        return (time.perf_counter() - started) / sum(len(row.input_ids) for row in rows)
