"""Learning from `task.unlabelled`: who labels it, and the fine-tune that learns those labels."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor

from pretrain.config.commands import FinetuneSettings, PredictSettings
from pretrain.errors import require
from pretrain.files import atomic_file
from pretrain.model.inference import Row
from pretrain.model.saved_files import fold_models
from pretrain.model.version import ModelVersion
from pretrain.readers.records import listed
from pretrain.runs.folder import JobFolder
from pretrain.runtime.distributed import from_main_process
from pretrain.tasks.dataset import TaskDataset
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.model import TaskModel
from pretrain.tasks.prediction.classifier import Classifier
from pretrain.tasks.rule import Plan, drops_tokens, student_plan
from pretrain.tasks.scoring import Predicted, prefixed
from pretrain.tasks.tf_idf import TfIdf
from pretrain.tasks.tuning import Tuning
from pretrain.tasks.unlabelled import Unlabelled

_FEWEST_EXAMPLES = 50
_LABELLED_SHARE = 0.25  # labelled examples are repeated until they are this many for each text
_DROPPED_TOKENS = 0.25  # so that the student must learn from words that its teachers passed over

logger = logging.getLogger(__name__)


class Teacher:
    def __init__(self, name: str, task: Task) -> None:
        """Load a classifier, and refuse it unless it has the task's kind and labels."""
        self.fingerprint = [ModelVersion(each).fingerprint for each in fold_models(name)]
        self._classifier = Classifier(name, PredictSettings())
        own = self._classifier.task
        require(
            self._classifier.finetuned_on in (None, task.name),
            f"task.teacher: {name} classifies {self._classifier.finetuned_on}, and the task has "
            f"{task.name}.",
        )
        require(
            task.can_learn_from(own),
            f"task.teacher: {name} has the labels {listed(own.labels)}, and the task has "
            f"{listed(task.labels)}. Fine-tune the teacher on this task, with the same task.kind.",
        )

    def logits(self, examples: list[Example], task: Task, accelerator: Accelerator) -> Tensor:
        """Return its logits, in the labels' order and range. Every rank must call this."""

        def unscaled(some: list[Example]) -> Tensor:
            classifier, own = self._classifier, self._classifier.task
            parts = np.array_split(np.arange(len(some)), accelerator.num_processes)
            texts = [Example(some[n].texts, [], "") for n in parts[accelerator.process_index]]
            rows = list(own.encode(texts, classifier.tokenizer, classifier.length))
            logits = torch.cat(gather_object([classifier.logits(rows)] if rows else []))
            return task.from_teacher(own, some, logits)

        self._classifier.move_to(accelerator.device)
        scale, shift = task.kept_head_scaling(lambda some: task.by_example(some, unscaled(some)))
        logits = unscaled(examples) * scale + torch.tensor(shift)
        self._classifier.move_to("cpu")
        return logits


class Student(Tuning):
    """A fine-tune that goes on from another, on its examples and on texts that a model labelled."""

    def __init__(
        self,
        model: TaskModel,
        first: Tuning,
        examples: list[Example],
        rows: list[Row],
        logits: Tensor,
    ) -> None:
        task, self._first_plan = first.task, first.plan
        labelled = task.lessons(task.train, first.train, None, first.encoded)
        taught = task.lessons(examples, rows, logits, first.encoded)
        repeats = max(1, round(_LABELLED_SHARE * len(taught) / len(labelled)))
        self._texts = taught + labelled * repeats
        model.go_on_from(first.model)
        arguments = first.tokenizer, first.length, first.settings, first.trainer.accelerator
        super().__init__(model, *arguments)

    def _planned(self) -> tuple[Plan, TaskDataset]:
        plan = student_plan(self.settings.train, self._first_plan, len(self._texts))
        dataset = self._dataset_of(self._texts, plan)
        is_thinned = drops_tokens(self.task)
        return plan, replace(dataset, dropped_share=_DROPPED_TOKENS) if is_thinned else dataset


class SelfTraining:
    def __init__(self, settings: FinetuneSettings, task: Task) -> None:
        name = settings.task.teacher
        self.teacher = Teacher(name, task) if name else None
        self.unlabelled = Unlabelled(settings, task)
        self.is_safe = bool(self.teacher) or len(task.train) >= _FEWEST_EXAMPLES
        if not self.is_safe:
            logger.warning(
                "task.unlabelled is not used: from under %d examples, its labels would harm as "
                "often as help. Add examples, or give task.teacher.",
                _FEWEST_EXAMPLES,
            )

    @property
    def fingerprints(self) -> dict[str, Any]:
        found: dict[str, Any] = {"task.unlabelled": self.unlabelled.fingerprint}
        return found | ({"task.teacher": self.teacher.fingerprint} if self.teacher else {})

    def student(self, first: Tuning, model: TaskModel, folder: JobFolder) -> Student:
        """Label the texts, and return their fine-tune. Every rank must call this."""
        task, examples, accelerator = (
            first.task,
            self.unlabelled.examples,
            first.trainer.accelerator,
        )
        logger.info("Labelling %s texts of task.unlabelled.", f"{len(examples):,}")
        rows = first.encoded(examples)
        if self.teacher:
            logits = self._taught(self.teacher, task, accelerator, folder)
        else:
            margins = from_main_process(accelerator, lambda: TfIdf(task).logits(examples))
            logits = task.consensus(first.logits_of_rows(rows), margins)
        return Student(model, first, examples, rows, logits)

    def summary(self, labelled_only: Predicted, student: Tuning) -> dict[str, Any]:
        """Return the entries that say what the corpus added. Every rank must call this."""
        found = {
            "unlabelled_texts": len(self.unlabelled.examples),
            "unlabelled_steps": student.plan.steps,
        }
        scores = prefixed("labelled_only", labelled_only.scores())
        if self.teacher:
            task = labelled_only.task
            logits = self.teacher.logits(task.validation, task, student.trainer.accelerator)
            scores |= prefixed("teacher", Predicted(task, logits).scores())
        return found | scores

    def _taught(
        self, teacher: Teacher, task: Task, accelerator: Accelerator, folder: JobFolder
    ) -> Tensor:
        """Return the teacher's logits. They are kept until the job ends, since they take long."""
        path = folder.teachers_labels
        stored = from_main_process(accelerator, lambda: np.load(path) if path.exists() else None)
        count = sum(len(example.labels) or 1 for example in self.unlabelled.examples)
        if stored is not None and len(stored) == count:
            return torch.from_numpy(stored)
        logits = teacher.logits(self.unlabelled.examples, task, accelerator)
        if accelerator.is_main_process:
            with atomic_file(path) as unfinished, unfinished.open("wb") as file:
                np.save(file, logits.numpy())
        return logits
