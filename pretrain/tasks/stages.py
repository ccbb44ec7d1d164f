"""The fine-tunes that one job makes in turn. Each resumes from a folder of its own."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from accelerate import Accelerator

from pretrain.cache.fingerprints import unchanged
from pretrain.config.commands import FinetuneSettings
from pretrain.errors import require
from pretrain.model.architectures import check_length, longest_row, width_of
from pretrain.model.version import ModelVersion
from pretrain.runs.folder import JobFolder
from pretrain.runtime.distributed import from_main_process, least_of_all_ranks
from pretrain.runtime.signals import StopRequest
from pretrain.runtime.tracking import WandbRun
from pretrain.seeding import key
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.model import TaskModel
from pretrain.tasks.rule import dropout_of
from pretrain.tasks.tuning import Tuning
from pretrain.tokenization.saved import config_and_tokenizer
from pretrain.training.checkpoints import (
    Progress,
    load_checkpoint,
    newest_sound_checkpoint,
    remove_checkpoints,
)
from pretrain.training.logger import StepLogger
from pretrain.training.steps import end_unfinished, run_steps

USUAL_LENGTH = 512


@dataclass
class StoppedAsAsked(Exception):
    """A fine-tune has reached `train.stop_after`."""

    summary: dict[str, Any]


class StartingModel:
    """The model that every fine-tune of a job starts from, with its tokenizer."""

    def __init__(self, name: str, settings: FinetuneSettings) -> None:
        self.name, self._settings, self.version = name, settings, ModelVersion(name)
        config, self.tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase)
        self._width = width_of(config)
        self.length = settings.task.max_length or min(longest_row(config), USUAL_LENGTH)
        check_length("task.max_length", self.length, name, config)
        for role in ("pad", "cls", "sep"):
            require(
                getattr(self.tokenizer, f"{role}_token_id") is not None,
                f"The tokenizer of {name} has no {role} token. Give an encoder, such as a BERT.",
            )

    def with_head(self, task: Task, pretrained: bool = True, is_student: bool = False) -> TaskModel:
        torch.manual_seed(key(self._settings.seed, "classifier"))
        with unchanged(self.version.files):
            return TaskModel(
                self.name,
                task,
                dropout_of(self._settings, task, self._width, is_student),
                pretrained,
            )

    def tuning(self, task: Task, accelerator: Accelerator, pretrained: bool = True) -> Tuning:
        accelerator.free_memory()  # of any earlier fine-tune
        model = self.with_head(task, pretrained)
        return Tuning(model, self.tokenizer, self.length, self._settings, accelerator)


def take_steps(tuning: Tuning, folder: JobFolder, wandb: WandbRun | None = None) -> None:
    """Train to the last step, from any checkpoint in the folder."""
    trainer = tuning.trainer
    accelerator = trainer.accelerator
    checkpoint = from_main_process(accelerator, lambda: newest_sound_checkpoint(folder.checkpoints))
    progress = load_checkpoint(checkpoint, trainer) if checkpoint else Progress()
    with ExitStack() as cleanup:
        stop, log = cleanup.enter_context(StopRequest()), None
        if accelerator.is_main_process:
            folder.path.mkdir(parents=True, exist_ok=True)
            log = StepLogger(folder, wandb, tuning.model.save_weights, progress.step, cleanup)
        run_steps(tuning, log, progress, stop)
        if progress.step < trainer.schedule.last_step:
            raise StoppedAsAsked(end_unfinished(trainer, progress, stop))
        if not least_of_all_ranks(not stop.pending):  # a signal came during the last step
            raise stop.as_exception()


def remove_stages(folder: JobFolder) -> None:
    folder.teachers_labels.unlink(missing_ok=True)
    for stage in folder.stages:
        remove_checkpoints(stage.checkpoints)
        stage.metrics.unlink(missing_ok=True)
        with suppress(OSError):
            stage.path.rmdir()
    remove_checkpoints(folder.checkpoints)
