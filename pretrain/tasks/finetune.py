"""A `finetune` job from start to end."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from accelerate import Accelerator
from torch import Tensor

from pretrain.config.commands import FinetuneSettings
from pretrain.errors import Diverged, required
from pretrain.files import read_json, write_json
from pretrain.metrics import Metrics
from pretrain.model.architectures import takes_segments
from pretrain.model.saved_files import FOLD_NAME
from pretrain.ownership import MODEL_CARD, ModelFolder
from pretrain.reports.model_card import classifier_card
from pretrain.runs.folder import JobFolder
from pretrain.runs.record import Record
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.tracking import WandbRun
from pretrain.tasks.facts import facts_of
from pretrain.tasks.folds import Folds, check_folds
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.model import TaskModel
from pretrain.tasks.probe import probe_predictions
from pretrain.tasks.reading import USAGE, read_task
from pretrain.tasks.report import write_predictions, write_report
from pretrain.tasks.scoring import Predicted, Scoring, baseline_scores
from pretrain.tasks.self_training import SelfTraining
from pretrain.tasks.stages import StartingModel, StoppedAsAsked, remove_stages, take_steps
from pretrain.tasks.terminal import show_task
from pretrain.tasks.tf_idf import TfIdf
from pretrain.tasks.uncertainty import jackknife
from pretrain.tokenization.export import save_tokenizer

logger = logging.getLogger(__name__)


class FinetuneJob:
    def __init__(self, settings: FinetuneSettings, examples: int | None = None) -> None:
        """Read the task and check the model. With `examples`, train on a sample of that size."""
        name = required(settings.model.from_pretrained, f"finetune needs a model: {USAGE}")
        self._settings, self.task = settings, read_task(settings.task)
        self.task = self.task.with_fewer_examples(examples) if examples else self.task
        if settings.task.folds:
            check_folds(self.task, settings.task.folds)
        self.start = StartingModel(name, settings)
        self.folder = JobFolder(settings.run.dir, "finetune")
        files: dict[str, Any] = {setting: file.digest for setting, file in self.task.files.items()}
        files |= self.start.version.fingerprints
        self._self_training = (
            SelfTraining(settings, self.task) if settings.task.unlabelled else None
        )
        files |= self._self_training.fingerprints if self._self_training else {}
        self.record = Record.of("finetune", settings, files)

    def run(self, accelerator: Accelerator, compared: bool = False) -> dict[str, Any]:
        """Run or resume the job on every rank. A comparison needs the last scores, and no model."""
        folder, settings, is_main = self.folder, self._settings, accelerator.is_main_process
        with ExitStack() as cleanup:

            def claim() -> tuple[str, dict[str, Any]]:
                run_id = folder.claim(self.record, cleanup)
                is_done = folder.summary.exists() and (compared or folder.model.exists())
                return run_id, read_json(folder.summary) if is_done else {}

            (run_id, summary), wandb = from_main_process(accelerator, claim), None
            try:
                if summary:
                    logger.info("This run has already finished. For a new one, set another seed.")
                else:
                    if is_main:
                        folder.summary.unlink(missing_ok=True)
                        wandb = cleanup.enter_context(WandbRun(settings, folder.path, run_id))
                    summary = self._fine_tune(accelerator, wandb, compared)
                if settings.baselines and summary.get("baselines") is False:
                    summary |= self._baselines(accelerator)
                    if is_main:
                        self._conclude(summary)
            except StoppedAsAsked as stopped:
                return stopped.summary
            if wandb:
                wandb.conclude(summary)
            accelerator.wait_for_everyone()
            return summary

    def probe(self, accelerator: Accelerator) -> dict[str, Any]:
        """Return the scores of a linear probe, in place of a fine-tune."""
        start, size = self.start, self._settings.train.micro_batch_size
        model = start.with_head(self.task)
        predicted = probe_predictions(model, start.tokenizer, start.length, size, accelerator)
        return model.task.scores(predicted) | {"jackknife": jackknife(model.task, predicted)}

    def _fine_tune(
        self, accelerator: Accelerator, wandb: WandbRun | None, compared: bool
    ) -> dict[str, Any]:
        """Train, score and save. The last step is scored, since a chosen one would be flattered."""
        count, self_training = self._settings.task.folds, self._self_training
        self_training = self_training if self_training and self_training.is_safe else None
        # A head that is kept decides the order of the labels, which all folds must share.
        folds = Folds(self.start.with_head(self.task).task, count) if count else None
        parts, models = folds.tasks if folds else [self.task], []
        for number, part in enumerate(parts, start=1):
            tuning, is_last = self.start.tuning(part, accelerator), number == len(parts)
            if number == 1:
                task = folds.whole if folds else tuning.task
                final, labelled_only = Scoring(task, folds), Scoring(task, folds)
                summary = facts_of(task, tuning, self.start)
                if wandb:
                    show_task(summary, task.unused_fields)
            if folds:
                logger.info("Fine-tuning fold %d of %d.", number, count)
            if self_training:
                take_steps(tuning, self.folder.stage(f"labelled-{number}"))
                labelled_only.add(tuning.validation_logits(), tuning.logits)
                fresh = self.start.with_head(part, is_student=True)
                tuning = self_training.student(tuning, fresh, self.folder)
            if is_last and not compared:
                tuning.plot_a_curve()
            folder = self.folder if is_last else self.folder.stage(FOLD_NAME.format(number))
            take_steps(tuning, folder, wandb if is_last else None)
            final.add(tuning.validation_logits(), tuning.logits)
            models.append(tuning.model.cpu())

        summary |= final.summary()
        if self_training:
            summary |= self_training.summary(labelled_only.main, tuning)
        summary |= (
            {"jackknife": jackknife(task, final.main.labels)} if compared else {"baselines": False}
        )
        if wandb:
            if not compared:
                for name, predicted in final.files.items():
                    write_predictions(self.folder, name, predicted)
                self._export(models, summary)
            self._conclude(summary)  # now, in case the baselines are stopped
        return summary

    def _export(self, models: list[TaskModel], summary: dict[str, Any]) -> None:
        settings, start = self._settings, self.start
        with ModelFolder(self.folder.model, settings.overwrite).export() as unfinished:
            for number, model in enumerate(models, start=1):
                folder = unfinished / FOLD_NAME.format(number) if len(models) > 1 else unfinished
                folder.mkdir(exist_ok=True)
                model.save(folder, settings.task)
                segments = takes_segments(model.hf_model.config)
                save_tokenizer(folder, start.tokenizer, start.length, segments)
            task = model.task
            card = classifier_card(settings, model.hf_model, summary, task.titles, task.pipeline)
            (unfinished / MODEL_CARD).write_text(card, encoding="utf-8")

    def _conclude(self, summary: dict[str, Any]) -> None:
        write_report(self.folder, self.task, summary)
        write_json(self.folder.summary, summary)
        remove_stages(self.folder)

    def _baselines(self, accelerator: Accelerator) -> dict[str, Any]:
        logger.info(
            "The model is saved. For comparison, the labelled examples now train one from random "
            "weights (baselines=false leaves that out)."
        )

        def untrained(task: Task, suffix: str) -> Tensor:
            tuning = self.start.tuning(task, accelerator, pretrained=False)
            tuning.ignore_stop_after()
            take_steps(tuning, self.folder.stage(f"no-pretraining{suffix}"))
            return tuning.validation_logits()

        def by_counts(task: Task, _: str) -> Tensor:
            return TfIdf(task).logits(task.validation)

        found: dict[str, Any] = {"baselines": True}
        # A rank that fails alone must end the job, since the others are waiting in a step.
        survivable = Exception if accelerator.num_processes == 1 else Diverged
        found |= baseline_scores("no_pretraining", partial(self._scores_by, untrained), survivable)
        of_tf_idf = partial(baseline_scores, "tf_idf", partial(self._scores_by, by_counts))
        return found | from_main_process(accelerator, of_tf_idf)

    def _scores_by(self, fit: Callable[[Task, str], Tensor]) -> Metrics:
        """Score a baseline as the model was: on the validation examples, or else out of fold."""
        task = self.task
        if task.validation:
            return Predicted(task, fit(task, "")).scores()
        folds = Folds(task, self._settings.task.folds or 1)
        held_out = [fit(part, f"-{number}") for number, part in enumerate(folds.tasks, start=1)]
        return Predicted.of(task, task.train, folds.merged(held_out)).scores()
