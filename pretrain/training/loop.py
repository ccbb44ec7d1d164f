"""A pretraining job from start to end: resume or begin, take the steps, score, export."""

import logging
import math
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.cache.fingerprints import unchanged
from pretrain.config.durations import seconds_in
from pretrain.config.train import MOST_STEPS, TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows, PretrainingDataset, RankBatch
from pretrain.data.schedule import schedule_of
from pretrain.errors import require
from pretrain.evaluation.validation import Evaluator
from pretrain.files import digest, read_json
from pretrain.metrics import Metrics
from pretrain.reports.masking import masking_reports
from pretrain.reports.summary import show_corpus, show_plan, show_summary
from pretrain.runs.folder import RunFolder, models_of
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.signals import StopRequest
from pretrain.training.build import pretrainer, starting_model, step_stream
from pretrain.training.checkpoints import (
    load_checkpoint,
    newest_sound_checkpoint,
    unfinished_extension,
)
from pretrain.training.logger import RunLogger
from pretrain.training.metrics import Progress, TrainingMetrics, rates
from pretrain.training.pacing import Pacer, recorded_plans
from pretrain.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    settings: TrainSettings, corpus: Corpus, dataset: PretrainingDataset, name: str
) -> dict[str, Any]:
    """`name` is the masking's, for the reports. A run that stops early has only its `steps`."""
    loop, folder = settings.train, RunFolder(str(settings.run.dir))
    schedule = schedule_of(loop, len(dataset.train.packed))
    replace(schedule, extensions=[]).extend_to(loop.extend_to)  # refused before a folder is made
    repeated = recorded_plans(loop.schedule_from) if loop.schedule_from else []
    models = models_of(settings)
    fingerprints = dataset.fingerprints | {name: each.fingerprint for name, each in models.items()}
    fingerprints |= {"the schedule (train.schedule_from)": digest(repeated)} if repeated else {}
    with unchanged([file for each in models.values() for file in each.files]):
        model = starting_model(settings, corpus)
    trainer = pretrainer(model, loop, settings.seed, dataset.train)
    accelerator, main = trainer.accelerator, trainer.accelerator.is_main_process
    with ExitStack() as cleanup:

        def claim() -> tuple[dict[str, Any], Path | None]:
            folder.claim(settings, fingerprints, cleanup)
            return _starting_point(folder, loop.extend_to)

        summary, checkpoint = from_main_process(accelerator, claim)
        if summary:
            logger.info(
                "This run has already finished. For a new one, set another seed or run.dir; to go "
                "on, set train.extend_to above %d.",
                summary["steps"],
            )
            if main:
                show_summary(summary, model.objective, [], folder.path)
            return summary

        stop = cleanup.enter_context(StopRequest())
        evaluator = Evaluator(model, accelerator, corpus, dataset.validation, loop)
        progress = load_checkpoint(checkpoint, trainer) if checkpoint else Progress(plans=repeated)
        trainer.schedule = schedule
        schedule.plans, schedule.extensions = progress.plans, progress.extensions
        schedule.extend_to(loop.extend_to, progress.step)
        if checkpoint:
            logger.info("Resuming from step %d (%s)", progress.step, checkpoint)
        run_logger = None
        if main:
            show_corpus(corpus, dataset, settings)
            show_plan(settings, model.hf_model, evaluator.row_count, trainer.hardware)
            run_logger = RunLogger(settings, corpus, progress.step, schedule.known_end, cleanup)
            reports = masking_reports(name, dataset.train, dataset.coverage, np.arange(2))
            run_logger.open_with(reports, progress.step)

        score = run_steps(dataset.train, trainer, evaluator, run_logger, progress, stop)

        if unfinished := progress.step < schedule.last_step:
            summary = {"steps": progress.step}
            as_asked = progress.step >= (loop.stop_after or math.inf)
            logger.info(
                "Stopped at step %d of %s, and saved. To go on, run the command %s.",
                progress.step,
                schedule.known_end or "a timed run",
                "without train.stop_after" if as_asked else "again",
            )
        else:
            summary = _summary(progress, score or evaluator.score(), trainer, settings)
            if run_logger:
                samples = evaluator.samples()
                run_logger.conclude(trainer, summary, samples)
                summary = read_json(folder.summary)
                show_summary(summary, model.objective, samples, folder.path)
        # A launcher ends all ranks when one exits, so none may before rank 0 has saved.
        accelerator.wait_for_everyone()
    if unfinished and (stop.pending or not as_asked):
        raise stop.as_exception()
    return summary


def _starting_point(folder: RunFolder, extend_to: int | None) -> tuple[dict[str, Any], Path | None]:
    """The summary, if nothing is left to do; or else any checkpoint to go on from."""
    summary = read_json(folder.summary) if folder.finished else {}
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
        **{renamed.get(name, name): value for name, value in score.items()},
        **rates(progress.total),
        "training_seconds": progress.total["seconds"],
        **({"schedule": progress.plans} if progress.plans else {}),
        **({"extended_from": ends[:-1]} if len(ends := trainer.schedule.ends) > 1 else {}),
    }


def run_steps(
    rows: MaskedRows,
    trainer: Trainer,
    evaluator: Evaluator,
    run_logger: RunLogger | None,
    progress: Progress,
    stop: StopRequest,
) -> Metrics | None:
    """Take the steps that are left, and return the last one's score. Only rank 0 has a logger."""
    score, settings = None, trainer.settings
    if progress.step == 0:
        score = evaluator.score()
        progress.initial_loss = score["loss"]
        if run_logger:
            run_logger.log({"step": 0, **_eval_metrics(score)})

    schedule, pacer = trainer.schedule, None
    if settings.max_time and not settings.schedule_from:
        pacer = Pacer(schedule, seconds_in(settings.max_time), trainer.accelerator)
    training = TrainingMetrics(trainer, progress, rows.packed.row_length)
    with closing(_batches(rows, trainer, progress)) as batches:
        for batch in batches:
            training.add(trainer.step(batch, asks_to_stop=stop.pending))
            step = progress.step = batch.step
            ends = step in schedule.ends
            stopping = trainer.any_rank_asked_to_stop()
            stopping |= step in (schedule.last_step, settings.stop_after)
            if run_logger:
                run_logger.bar.steps = schedule.known_end
                run_logger.bar.advance(step)
            logs = ends or step % settings.log_every == 0
            saves = ends or step % settings.save_every == 0
            # A regular checkpoint is scored, so that the best can be kept.
            scores = saves or step % settings.eval_every == 0
            reviews = pacer and pacer.is_due(step)
            if not (logs or scores or stopping or reviews or training.overdue):
                continue

            training.read()
            recent = training.since_last_logged(schedule.rate(step, settings)) if logs else {}
            if pacer and reviews:
                pacer.review(progress)
            metrics = {f"train/{name}": value for name, value in recent.items()}
            score = evaluator.score() if scores else None
            metrics |= _eval_metrics(score or {})
            if run_logger and metrics:
                run_logger.log({"step": step, **metrics})
            if run_logger and (saves or stopping):
                run_logger.save(trainer, progress, score)
            if stopping:
                break
            training.restart_clock()
    return score


def _batches(rows: MaskedRows, trainer: Trainer, progress: Progress) -> Generator[RankBatch]:
    """Workers read ahead, so they start again when a new plan changes the masking to come."""
    settings, schedule = trainer.settings, trainer.schedule
    if progress.step >= min(schedule.last_step, settings.stop_after or MOST_STEPS):
        return
    stream = step_stream(trainer, rows, range(0))
    follows_plans = settings.workers and rows.masker.strategy.scheduled
    while True:
        stream.steps, known = range(progress.step + 1, MOST_STEPS + 1), len(schedule.plans)
        loader = stream.loader(
            settings.workers, trainer.accelerator.device, settings.timeout_seconds
        )
        with closing(loader):
            for batch in loader:
                yield batch
                if follows_plans and len(schedule.plans) > known:
                    break


def _eval_metrics(score: Metrics) -> Metrics:
    return {f"eval/{name}": value for name, value in score.items() if name != "targets"}
