"""A pretraining job from start to end: resume or begin, take the steps, score, export."""

import logging
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.cache.fingerprints import unchanged
from pretrain.config.train import MOST_STEPS, TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import PretrainingDataset, RankBatch
from pretrain.data.schedule import schedule_of
from pretrain.errors import require
from pretrain.evaluation.validation import Evaluator
from pretrain.files import digest, read_json
from pretrain.metrics import Metrics, Totals
from pretrain.ownership import ModelFolder
from pretrain.reports.masking import masking_reports
from pretrain.reports.summary import show_corpus, show_plan, show_summary
from pretrain.runs.folder import JobFolder
from pretrain.runs.migrate import upgraded_summary
from pretrain.runs.record import Record
from pretrain.runtime.distributed import compute_dtype, from_main_process
from pretrain.runtime.signals import StopRequest
from pretrain.training.averaging import StartingWeights
from pretrain.training.build import pretrainer, sampled_tokens, starting_model, step_stream
from pretrain.training.checkpoints import (
    Progress,
    load_checkpoint,
    newest_sound_checkpoint,
    unfinished_extension,
)
from pretrain.training.inputs import models_of
from pretrain.training.logger import PretrainingLogger
from pretrain.training.pacing import recorded_plans
from pretrain.training.steps import end_unfinished, eval_metrics, run_steps
from pretrain.training.trainer import Trainer
from pretrain.training.utilisation import product_rate, training_flops

logger = logging.getLogger(__name__)


class Pretraining:
    """A model with its trainer, its batches and its held-out text."""

    scores_checkpoints = True

    def __init__(
        self, settings: TrainSettings, corpus: Corpus, dataset: PretrainingDataset
    ) -> None:
        self.rows, self.model = dataset.train, starting_model(settings, corpus)
        self._counts = corpus.train.counts
        self.trainer = trainer = pretrainer(self.model, settings.train, settings.seed, self.rows)
        trainer.schedule = schedule_of(settings.train, len(self.rows.packed))
        self.settings = replace(settings, train=trainer.settings)  # as fitted to the device
        self.evaluator = Evaluator(
            self.model, trainer.accelerator, corpus, dataset.validation, trainer.settings
        )

    def batches(self, progress: Progress) -> Generator[RankBatch]:
        trainer, settings, plans = self.trainer, self.trainer.settings, self.trainer.schedule.plans
        stream = step_stream(trainer, self.rows, range(0), self._counts)
        # Workers read ahead, so they start again when a new plan changes the masking to come.
        follows_plans = settings.workers and self.rows.masker.strategy.scheduled
        device = trainer.accelerator.device
        while True:
            stream.steps, known = range(progress.step + 1, MOST_STEPS + 1), len(plans)
            with closing(
                stream.loader(settings.workers, device, settings.timeout_seconds)
            ) as loader:
                for batch in loader:
                    yield batch
                    if follows_plans and len(plans) > known:
                        break

    def train_metrics(self, recent: Totals) -> Metrics:
        accelerator, config = self.trainer.accelerator, self.model.hf_model.config
        sampled = sampled_tokens(self.trainer, len(self._counts))
        flops = training_flops(
            config, recent["tokens"], self.rows.packed.row_length, recent["targets"], sampled
        )
        peak = accelerator.num_processes * product_rate(
            accelerator.device, compute_dtype(accelerator)
        )
        return self.model.objective.metrics(recent) | {
            "mask_rate": recent["targets"] / recent["content_tokens"],
            "utilisation": flops / recent["seconds"] / peak,
        }

    def score(self) -> Metrics:
        return self.evaluator.score()

    def show(self, corpus: Corpus, dataset: PretrainingDataset) -> None:
        show_corpus(corpus, dataset, self.settings)
        show_plan(
            self.settings, self.model.hf_model, self.evaluator.row_count, self.trainer.hardware
        )


def run_record(
    settings: TrainSettings, fingerprints: dict[str, Any], command: str = "train"
) -> Record:
    """Return a run's record. `fingerprints` are those of its corpus or its dataset."""
    models = {name: model.fingerprint for name, model in models_of(settings).items()}
    if repeated := settings.train.schedule_from:
        models["the schedule (train.schedule_from)"] = digest(recorded_plans(repeated))
    return Record.of(command, settings, fingerprints | models)


def train(
    settings: TrainSettings, corpus: Corpus, dataset: PretrainingDataset, name: str
) -> dict[str, Any]:
    """Run or resume a pretraining job, and return its summary. `name` is that of its masking."""
    loop, folder = settings.train, JobFolder(settings.run.dir, "train")
    # A wrong train.extend_to is refused before a folder is made.
    schedule_of(loop, len(dataset.train.packed)).extend_to(loop.extend_to)
    with unchanged([file for each in models_of(settings).values() for file in each.files]):
        record = run_record(settings, dataset.fingerprints)
        work = Pretraining(settings, corpus, dataset)
    trainer, schedule, objective = work.trainer, work.trainer.schedule, work.model.objective
    accelerator, main = trainer.accelerator, trainer.accelerator.is_main_process
    with ExitStack() as cleanup:

        def claim() -> tuple[str, dict[str, Any], Path | None]:
            run_id = folder.claim(record, cleanup, extends=bool(loop.extend_to))
            summary, checkpoint = _starting_point(folder, loop.extend_to)
            if not summary:
                ModelFolder(folder.model, settings.overwrite).refuse_edits()
            return run_id, summary, checkpoint

        run_id, summary, checkpoint = from_main_process(accelerator, claim)
        if summary:
            logger.info(
                "This run has already finished. For a new one, set another seed or run.dir; to go "
                "on, set train.extend_to above %d.",
                summary["steps"],
            )
            if main:
                show_summary(summary, objective, [], folder.path)
            return summary

        stop = cleanup.enter_context(StopRequest())
        progress = Progress(plans=recorded_plans(loop.schedule_from) if loop.schedule_from else [])
        general_before = work.evaluator.general_loss()  # while it has the starting weights
        start = StartingWeights(work.model, loop.start_share) if loop.start_share else None
        if checkpoint:
            progress = load_checkpoint(checkpoint, trainer)
        schedule.plans, schedule.extensions = progress.plans, progress.extensions
        schedule.extend_to(loop.extend_to, progress.step)
        log = None
        if main:
            work.show(corpus, dataset)
            log = PretrainingLogger(
                work.settings, work.model, corpus, run_id, progress.step, cleanup
            )
            log.bar.steps = schedule.known_end
            reports = masking_reports(name, dataset.train, dataset.coverage, np.arange(2))
            log.open_with(reports, progress.step)
        if progress.step == 0:
            initial = work.score()
            progress.initial_loss = initial["loss"]
            if log:
                log.log({"step": 0, **eval_metrics(initial)})

        score = run_steps(work, log, progress, stop)
        if progress.step < schedule.last_step:
            return end_unfinished(trainer, progress, stop)
        score = score or work.score()
        mixed = start and start.mix_in(work.score, progress.initial_loss, score["loss"])
        summary = _summary(progress, mixed or score, trainer, settings)
        if mixed:
            summary |= {"start_share": loop.start_share, "last_step_loss": score["loss"]}
        summary["validation_documents"] = corpus.validation.statistics.documents
        summary["validation_overlap"] = corpus.overlap
        if general_before is not None:
            summary["initial_general_loss"] = general_before
            summary["general_loss"] = work.evaluator.general_loss()
        if log:
            samples = work.evaluator.samples()
            log.conclude(trainer, summary, samples)
            summary = read_json(folder.summary)
            show_summary(summary, objective, samples, folder.path)
        accelerator.wait_for_everyone()  # a launcher ends all ranks when one exits
    return summary


def _starting_point(folder: JobFolder, extend_to: int | None) -> tuple[dict[str, Any], Path | None]:
    """Return the summary if nothing is left to do, or else any checkpoint to go on from."""
    summary = upgraded_summary(read_json(folder.summary)) if folder.finished else {}
    later = summary and unfinished_extension(folder.checkpoints, summary["steps"])
    if later and later[0] < later[1] and not extend_to:
        logger.warning(
            "An extension of this run has stopped at step %d. To finish it, add "
            "train.extend_to=%d.",
            *later,
        )
    # One that was killed while it exported may have replaced the model already.
    if summary and summary["steps"] >= (extend_to or 0) and not (later and later[0] == later[1]):
        ran_past_it = "schedule" in summary and "extended_from" not in summary  # in its time
        require(
            extend_to in (None, summary["steps"]) or ran_past_it,
            f"train.extend_to is {extend_to}, and this run has taken {summary['steps']:,} steps "
            "already. Give the step at which it should end, counted from its start.",
        )
        return summary, None
    checkpoint = newest_sound_checkpoint(folder.checkpoints)
    require(
        checkpoint or not summary,
        f"{folder.path} has no checkpoint left to go on from. Give its model to "
        "model.from_pretrained, with another run.dir.",
    )
    return {}, checkpoint


def _summary(
    progress: Progress, score: Metrics, trainer: Trainer, settings: TrainSettings
) -> dict[str, Any]:
    renamed = {name: f"eval_{name}" for name in ("loss", "accuracy", "targets")}
    return {
        "steps": progress.step,
        "tokens": int(progress.total["tokens"]),
        "world_size": trainer.accelerator.num_processes,
        "objective": settings.objective.name,
        "recipe": settings.recipe.name,
        "fills_blanks": trainer.model.hf_model.config.pretraining["fills_blanks"],
        "started_from": settings.model.from_pretrained,
        "initial_eval_loss": progress.initial_loss,
        **({"new_head": True} if trainer.model.new_weights else {}),
        **(
            {"new_words": True}
            if settings.tokenizer.new_words or settings.tokenizer.replace
            else {}
        ),
        **{renamed.get(name, name): value for name, value in score.items()},
        "mask_rate": progress.total["targets"] / progress.total["content_tokens"],
        "tokens_per_second": progress.total["tokens"] / progress.total["seconds"],
        "training_seconds": progress.total["seconds"],
        **({"schedule": progress.plans} if progress.plans else {}),
        **({"extended_from": ends[:-1]} if len(ends := trainer.schedule.ends) > 1 else {}),
    }
