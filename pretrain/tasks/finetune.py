"""A `finetune` job from start to end."""

import logging
import random
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from pretrain.cache.fingerprints import unchanged
from pretrain.config.commands import FinetuneSettings
from pretrain.errors import Diverged, InputChanged, require, required
from pretrain.files import read_json, write_json
from pretrain.metrics import Metrics
from pretrain.model.architectures import check_length, longest_row, takes_segments
from pretrain.model.inference import by_text
from pretrain.model.version import ModelVersion
from pretrain.ownership import MODEL_CARD, ModelFolder
from pretrain.readers.chunks import CHUNK_CHARACTERS
from pretrain.reports.model_card import classifier_card
from pretrain.reports.summary import show_task
from pretrain.runs.folder import JobFolder
from pretrain.runs.record import Record
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.signals import StopRequest
from pretrain.runtime.tracking import WandbRun
from pretrain.seeding import key
from pretrain.tasks.model import TaskModel
from pretrain.tasks.probe import probe_predictions
from pretrain.tasks.reading import USAGE, read_task
from pretrain.tasks.tf_idf import tf_idf_scores
from pretrain.tasks.tuning import Tuning
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.export import save_tokenizer
from pretrain.tokenization.lost_text import LostText, LostTextCounter
from pretrain.tokenization.saved import config_and_tokenizer
from pretrain.training.checkpoints import (
    Progress,
    load_checkpoint,
    newest_sound_checkpoint,
    remove_checkpoints,
)
from pretrain.training.logger import StepLogger
from pretrain.training.steps import end_unfinished, run_steps

NOTABLE_SHARE = 0.1  # of tokens that are unknown, or of examples that are cut
USUAL_LENGTH = 512
_EXAMPLES_FOR_LOST_TEXT = 2000

logger = logging.getLogger(__name__)


def baseline_scores(
    name: str, score: Callable[[], Metrics], survivable: type[Exception] = Exception
) -> Metrics:
    """Return a baseline's scores with its name before each. Its failure is only a warning."""
    try:
        return {f"{name}_{metric}": value for metric, value in score().items()}
    except InputChanged:
        raise
    except survivable as error:  # such as a learning rate that suits trained weights alone
        logger.warning("The %s baseline failed. %s", name, str(error) or type(error).__name__)
        return {}


class FinetuneJob:
    def __init__(self, settings: FinetuneSettings, examples: int | None = None) -> None:
        """Read the task and check the model. With `examples`, train on a sample of that size."""
        name = required(settings.model.from_pretrained, f"finetune needs a model: {USAGE}")
        self._settings, self._name = settings, name
        self.task = read_task(settings.task)
        self.task = self.task.with_fewer_examples(examples) if examples else self.task
        self._model = ModelVersion(name)
        config, self._tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase)
        self._length = settings.task.max_length or min(longest_row(config), USUAL_LENGTH)
        check_length("task.max_length", self._length, name, config)
        for role in ("pad", "cls", "sep"):
            require(
                getattr(self._tokenizer, f"{role}_token_id") is not None,
                f"The tokenizer of {name} has no {role} token. Give an encoder, such as a BERT.",
            )
        self.folder = JobFolder(settings.run.dir, "finetune")
        self._untrained = JobFolder(self.folder.checkpoints / "no-pretraining", "finetune")
        files = {setting: file.digest for setting, file in self.task.files.items()}
        self.record = Record.of("finetune", settings, files | self._model.fingerprints)

    def run(self, accelerator: Accelerator, compared: bool = False) -> dict[str, Any]:
        """Run or resume the job on every rank. A comparison needs the last scores, and no model."""
        folder, settings = self.folder, self._settings
        with ExitStack() as cleanup:

            def claim() -> tuple[str, dict[str, Any]]:
                run_id = folder.claim(self.record, cleanup)
                is_done = folder.summary.exists() and (compared or folder.model.exists())
                return run_id, read_json(folder.summary) if is_done else {}

            (run_id, summary), wandb = from_main_process(accelerator, claim), None
            if summary:
                logger.info("This run has already finished. For a new one, set another seed.")
            else:
                tuning = self.tuning(accelerator, scores_each_epoch=not compared)
                facts = self._facts(tuning)
                if accelerator.is_main_process:
                    folder.summary.unlink(missing_ok=True)
                    wandb = cleanup.enter_context(WandbRun(settings, folder.path, run_id))
                    show_task(facts, self.task.unused_fields)
                if stopped := _take_steps(tuning, folder, wandb):
                    return stopped
                summary = facts | _scores(tuning, compared)
                summary |= {} if compared else {"baselines": False}
                if wandb:
                    self._export(tuning, summary, with_model=not compared)
                del tuning
            if settings.baselines and summary.get("baselines") is False:
                accelerator.free_memory()
                summary |= self._baselines(accelerator)
                if accelerator.is_main_process:
                    write_json(folder.summary, summary)
                    self._remove_checkpoints()
            if wandb:
                wandb.conclude(summary)
            accelerator.wait_for_everyone()
            return summary

    def _export(self, tuning: Tuning, summary: dict[str, Any], with_model: bool) -> None:
        if with_model:
            with ModelFolder(self.folder.model, self._settings.overwrite).export() as unfinished:
                tuning.model.save(unfinished, self._settings.task)
                hf_model, task = tuning.model.hf_model, tuning.task
                segments = takes_segments(hf_model.config)
                save_tokenizer(unfinished, self._tokenizer, self._length, segments)
                card = classifier_card(
                    self._settings, hf_model, summary, task.titles, task.pipeline
                )
                (unfinished / MODEL_CARD).write_text(card, encoding="utf-8")
        write_json(self.folder.summary, summary)  # now, in case the baselines are stopped
        self._remove_checkpoints()

    def _remove_checkpoints(self) -> None:
        remove_checkpoints(self._untrained.checkpoints)
        self._untrained.metrics.unlink(missing_ok=True)
        with suppress(OSError):
            self._untrained.path.rmdir()
        remove_checkpoints(self.folder.checkpoints)

    def tuning(self, accelerator: Accelerator, scores_each_epoch: bool = False) -> Tuning:
        model, settings = self._task_model(pretrained=True), self._settings
        return Tuning(
            model, self._tokenizer, self._length, settings, accelerator, scores_each_epoch
        )

    def probe(self, accelerator: Accelerator) -> dict[str, Any]:
        """Return the scores of a linear probe, in place of a fine-tune."""
        model, size = self._task_model(pretrained=True), self._settings.train.micro_batch_size
        predicted = probe_predictions(model, self._tokenizer, self._length, size, accelerator)
        return model.task.scores(predicted) | {"jackknife": model.task.jackknife(predicted)}

    def _task_model(self, pretrained: bool) -> TaskModel:
        torch.manual_seed(key(self._settings.seed, "classifier"))
        with unchanged(self._model.files):
            return TaskModel(self._name, self.task, self._settings.model.dropout, pretrained)

    def _baselines(self, accelerator: Accelerator) -> dict[str, Any]:
        logger.info(
            "The model is saved. For comparison, it is now fine-tuned from random weights, which "
            "takes as long again (baselines=false leaves that out)."
        )
        found: dict[str, Any] = {"baselines": True}
        # A rank that fails alone must end the job, since the others are waiting in a step.
        survivable = Exception if accelerator.num_processes == 1 else Diverged
        untrained = partial(self._untrained_scores, accelerator)
        found |= baseline_scores("no_pretraining", untrained, survivable)
        by_counts = partial(baseline_scores, "tf_idf", lambda: tf_idf_scores(self.task))
        return found | from_main_process(accelerator, by_counts)

    def _untrained_scores(self, accelerator: Accelerator) -> Metrics:
        settings = replace(self._settings, train=replace(self._settings.train, stop_after=None))
        model = self._task_model(pretrained=False)
        tuning = Tuning(model, self._tokenizer, self._length, settings, accelerator, False)
        _take_steps(tuning, self._untrained, None)
        return tuning.task.scores(tuning.predicted)

    def _lost_text(self) -> LostText:
        """Count the text that the tokenizer loses in a sample of the training examples."""
        examples, backend_tokenizer = self.task.train, text_tokenizer(self._tokenizer)
        sample = random.Random(0).sample(examples, min(len(examples), _EXAMPLES_FOR_LOST_TEXT))
        texts = [" ".join(example.texts)[:CHUNK_CHARACTERS] for example in sample]
        rows = [encoding.ids for encoding in backend_tokenizer.encode_batch_fast(texts)]
        lost, counter = LostText(), LostTextCounter(backend_tokenizer, self._tokenizer.unk_token_id)
        counter.add(lost, texts, np.fromiter(chain(*rows), np.int64), list(map(len, rows)))
        return lost

    def _facts(self, tuning: Tuning) -> dict[str, Any]:
        """Return the summary's entries that are known before training, and warn of lost text."""
        task, tokenizer, train, loop = tuning.task, self._tokenizer, tuning.train, tuning.loop
        unknown = sum(int((row.input_ids == tokenizer.unk_token_id).sum()) for row in train)
        if (share := unknown / sum(len(row.input_ids) for row in train)) > NOTABLE_SHARE:
            logger.warning(
                "%.0f%% of the task's tokens are %s: the vocabulary of %s does not fit this text.",
                *(100 * share, tokenizer.unk_token, self._name),
            )
        self._lost_text().warn(task.files["task.train"].path.name, tokenizer)
        texts = by_text([*train, *tuning.validation])
        facts = {
            "model": self._name,
            "task": task.name,
            "labels": task.labels,
            "train_examples": len(task.train),
            "validation_examples": len(task.validation),
            "validation_overlap": task.overlap(task.validation),
            **({"test_overlap": task.overlap(task.test)} if task.test else {}),
            "max_length": self._length,
            "max_windows": task.max_windows,
            "windowed_share": fmean(len(rows) > 1 for rows in texts),
            "cut_share": fmean(rows[0].was_cut for rows in texts),
            "unknown_share": share,
            "steps": loop.steps,
            "learning_rate": loop.learning_rate,
            "world_size": tuning.trainer.accelerator.num_processes,
        }
        return facts | ({"skipped_records": task.skipped} if task.skipped else {})


def _take_steps(tuning: Tuning, folder: JobFolder, wandb: WandbRun | None) -> dict[str, Any]:
    """Train from any checkpoint. Return a summary only if the fine-tune has stopped early."""
    trainer = tuning.trainer
    accelerator = trainer.accelerator
    checkpoint = from_main_process(accelerator, lambda: newest_sound_checkpoint(folder.checkpoints))
    progress = load_checkpoint(checkpoint, trainer) if checkpoint else Progress()
    with ExitStack() as cleanup:
        stop, log = cleanup.enter_context(StopRequest()), None
        if accelerator.is_main_process:
            folder.path.mkdir(parents=True, exist_ok=True)
            log = StepLogger(folder, wandb, tuning.model.save_weights, progress.step, cleanup)
        score = run_steps(tuning, log, progress, stop)
        if progress.step < trainer.schedule.last_step:
            return end_unfinished(trainer, progress, stop)
    if score is None:
        tuning.score()
    return {}


def _scores(tuning: Tuning, compared: bool) -> dict[str, Any]:
    """Return the last step's scores. The best epoch's would be flattered by having been chosen."""
    task, predicted = tuning.task, tuning.predicted
    found: dict[str, Any] = task.scores(predicted) | task.baseline_scores()
    found["per_class"] = task.class_scores(predicted)
    if compared:
        found["jackknife"] = task.jackknife(predicted)
    if task.test:
        tested, predicted = replace(task, validation=task.test), tuning.predict(task.test)
        of_test: dict[str, Any] = {"examples": len(task.test), **tested.scores(predicted)}
        of_test["per_class"] = tested.class_scores(predicted)
        found |= {f"test_{name}": value for name, value in of_test.items()}
    return found
