"""A `finetune` job from start to end."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from statistics import fmean
from typing import Any

import torch
from accelerate import Accelerator

from pretrain.corpus.cache import model_identity
from pretrain.errors import UserError, require
from pretrain.files import atomic_folder, write_json
from pretrain.finetune.dataset import Tuner
from pretrain.finetune.encoding import NOTABLE_SHARE, encode
from pretrain.finetune.kinds.base import Task
from pretrain.finetune.model import Classifier
from pretrain.finetune.scores import majority_scores, task_scores
from pretrain.metrics import Metrics, append_metrics
from pretrain.model.architectures import check_length, check_vocabulary, longest_row
from pretrain.model.hf_io import load_config, load_tokenizer, save_tokenizer
from pretrain.reports.progress import ProgressBar
from pretrain.reports.scores import show_task
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.folders import ResultFolder
from pretrain.runtime.tracking import WandbRun
from pretrain.seeding import key
from pretrain.settings.commands import FinetuneSettings
from pretrain.settings.train import result_settings
from pretrain.training.optimiser import learning_rate

_USUAL_LENGTH = 512
_LOG_EVERY = 20

logger = logging.getLogger(__name__)


class FinetuneJob:
    def __init__(self, settings: FinetuneSettings) -> None:
        if (name := settings.model.from_pretrained) is None:
            raise UserError(
                "finetune needs a model: "
                "pretrain finetune model.from_pretrained=DIR task.train=FILE task.validation=FILE"
            )
        self._settings, self._name = settings, name
        self._task = Task.read(settings.task)
        self._tokenizer, config = load_tokenizer(name), load_config(name)
        self._length = settings.task.max_length or min(longest_row(config), _USUAL_LENGTH)
        check_length("task.max_length", self._length, name, config)
        check_vocabulary(len(self._tokenizer), name, config)
        for role in ("pad", "cls", "sep"):
            require(
                getattr(self._tokenizer, f"{role}_token_id") is not None,
                f"The tokenizer of {name} has no {role} token. Give an encoder, such as a BERT.",
            )
        self.folder = ResultFolder(str(settings.run.dir), "finetune")
        self.identity = result_settings(settings) | self._task.fingerprints
        self.identity["model.from_pretrained"] = model_identity(name)

    def run(self, accelerator: Accelerator, keep_model: bool = True) -> dict[str, Any]:
        """Every rank must call this."""
        with ExitStack() as cleanup:
            folder, settings = self.folder, self._settings
            summary, has_model = from_main_process(
                accelerator, lambda: (folder.claim(self.identity, cleanup), folder.model.exists())
            )
            if summary and (has_model or not keep_model):
                logger.info("This run has already finished. For a new one, set another seed.")
                return dict(summary)
            if accelerator.is_main_process:
                folder.clear()
            torch.manual_seed(key(settings.seed, "classifier"))
            task = self._task
            model = Classifier(self._name, task.labels, task.of_tokens, settings.model.dropout)
            record = None
            if accelerator.is_main_process:
                record = cleanup.enter_context(WandbRun(settings, folder.path, folder.run_id))
            summary = self._train(model, accelerator, record)
            if record:
                if keep_model:
                    with atomic_folder(folder.model) as partial:
                        model.stock.save_pretrained(partial)
                        save_tokenizer(partial, self._tokenizer, self._length)
                record.conclude(summary)
                write_json(folder.summary, summary)
            accelerator.wait_for_everyone()
            return summary

    def _train(
        self, model: Classifier, accelerator: Accelerator, record: WandbRun | None
    ) -> dict[str, Any]:
        settings, task, tokenizer = self._settings, self._task, self._tokenizer
        train, validation = (
            encode(examples, task, tokenizer, self._length)
            for examples in (task.train, task.validation)
        )
        lengths = [len(row.input_ids) for row in train]
        unknown = sum(int((row.input_ids == tokenizer.unk_token_id).sum()) for row in train)
        if (share := unknown / sum(lengths)) > NOTABLE_SHARE:
            logger.warning(
                "%.0f%% of the task's tokens are %s: the vocabulary of %s does not fit this text.",
                *(100 * share, tokenizer.unk_token, self._name),
            )
        tuner = Tuner(
            model, train, tokenizer.pad_token_id, settings.train, settings.seed, accelerator
        )
        facts = {
            "model": self._name,
            "task": task.kind,
            "labels": task.labels,
            "train_examples": len(task.train),
            "validation_examples": len(task.validation),
            "max_length": self._length,
            "cut_share": fmean(row.was_cut for row in (*train, *validation)),
            "unknown_share": share,
            "steps": tuner.schedule.steps,
            "learning_rate": tuner.schedule.learning_rate,
            "world_size": accelerator.num_processes,
        }

        def score() -> dict[str, float]:
            guesses = (task.labels[index] for index in tuner.predict(validation))
            given = [example.labels for example in task.validation]
            return task_scores(task.kind, given, [[*islice(guesses, len(each))] for each in given])

        with ExitStack() as cleanup:
            bar = None
            if record:
                show_task(facts, task.unused_fields)
                bar = cleanup.enter_context(ProgressBar(0, tuner.schedule.steps))

            def log(metrics: Metrics) -> None:
                if record and bar:
                    append_metrics(self.folder.metrics, metrics)
                    record.log(metrics)
                    bar.advance(int(metrics["step"]))
                    bar.report(metrics)

            scores = _run_steps(tuner, lengths, score, log)
        return facts | scores | majority_scores(task)


def _run_steps(
    tuner: Tuner,
    lengths: list[int],
    score: Callable[[], dict[str, float]],
    log: Callable[[Metrics], None],
) -> dict[str, float]:
    """Returns the last step's scores. The best epoch's would be flattered by having been chosen."""
    scores, losses, tokens, started = {}, [], 0, time.perf_counter()
    for step, numbers in tuner.batches():
        losses.append(tuner.step(step, numbers))
        tokens += sum(lengths[number] for number in numbers)
        require(
            math.isfinite(losses[-1]),
            f"The loss is not finite at step {step}. Lower the learning rate.",
        )
        ends_epoch = step % tuner.steps_per_epoch == 0 or step == tuner.schedule.steps
        if ends_epoch or step % _LOG_EVERY == 0:
            metrics = {
                "step": step,
                "train/loss": fmean(losses),
                "train/lr": learning_rate(step, tuner.schedule),
                "train/tokens_per_second": tokens / (time.perf_counter() - started),
            }
            scores = score() if ends_epoch else {}
            log(metrics | {f"eval/{name}": value for name, value in scores.items()})
            losses, tokens, started = [], 0, time.perf_counter()
    return scores
