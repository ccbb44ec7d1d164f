"""A pretraining job from start to end: resume or begin, take the steps, score, export."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.corpus.fingerprints import unchanged
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import PretrainingDataset, StepStream
from pretrain.evaluation.validation import Evaluator
from pretrain.files import read_json
from pretrain.metrics import Metrics
from pretrain.reports.masking import masking_reports
from pretrain.reports.summary import show_corpus, show_plan, show_summary
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.folders import RunFolder, models_of
from pretrain.runtime.signals import StopRequest
from pretrain.settings.train import TrainSettings
from pretrain.training.build import pretrainer, starting_model, step_stream
from pretrain.training.checkpoints import load_checkpoint, newest_sound_checkpoint
from pretrain.training.logger import RunLogger
from pretrain.training.metrics import Progress, TrainingMetrics, rates
from pretrain.training.optimiser import learning_rate
from pretrain.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(settings: TrainSettings, corpus: Corpus, dataset: PretrainingDataset, name: str) -> None:
    """`name` is the masking's, for the reports."""
    loop, folder = settings.train, RunFolder(str(settings.run.dir))
    models = models_of(settings)
    fingerprints = dataset.fingerprints | {name: each.fingerprint for name, each in models.items()}
    with unchanged([file for each in models.values() for file in each.files]):
        model = starting_model(settings, corpus)
    trainer = pretrainer(model, loop, settings.seed, dataset.train)
    accelerator, main = trainer.accelerator, trainer.accelerator.is_main_process
    with ExitStack() as cleanup:

        def claim() -> tuple[bool, Path | None]:
            folder.claim(settings, fingerprints, cleanup)
            if folder.finished:
                return True, None
            return False, newest_sound_checkpoint(folder.checkpoints)

        finished, checkpoint = from_main_process(accelerator, claim)
        if finished:
            logger.info(
                "This run has already finished. For a new one, set another seed or run.dir."
            )
            if main:
                show_summary(read_json(folder.summary), model.objective, [], folder.path)
            return

        stop = cleanup.enter_context(StopRequest())
        evaluator = Evaluator(model, accelerator, corpus, dataset.validation, loop)
        progress = load_checkpoint(checkpoint, trainer) if checkpoint else Progress()
        if checkpoint:
            logger.info("Resuming from step %d (%s)", progress.step, checkpoint)
        run_logger = None
        if main:
            show_corpus(corpus, dataset, settings)
            show_plan(settings, model.stock, evaluator.row_count, _hardware(trainer))
            run_logger = RunLogger(settings, corpus, progress.step, cleanup)
            reports = masking_reports(name, dataset.train, dataset.coverage, np.arange(2))
            run_logger.open_with(reports, progress.step)

        final_step = min(loop.steps, loop.stop_after or loop.steps)
        stream = step_stream(trainer, dataset.train, range(progress.step + 1, final_step + 1))
        score = run_steps(stream, trainer, evaluator, run_logger, progress, stop)

        if progress.step < loop.steps:
            how = "again" if progress.step < final_step else "without train.stop_after"
            logger.info(
                "Stopped at step %d of %d, and saved. To go on, run the command %s.",
                *(progress.step, loop.steps, how),
            )
        else:
            summary = _summary(progress, score or evaluator.score(), trainer, settings)
            if run_logger:
                samples = evaluator.samples()
                run_logger.conclude(trainer, summary, samples)
                show_summary(read_json(folder.summary), model.objective, samples, folder.path)
        # A launcher ends all ranks when one exits, so none may before rank 0 has saved.
        accelerator.wait_for_everyone()
    if progress.step < final_step or (stop.pending and progress.step < loop.steps):
        raise stop.as_exception()


def _hardware(trainer: Trainer) -> str:
    accelerator = trainer.accelerator
    precision = "float32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision
    processes = "1 process" if (n := accelerator.num_processes) == 1 else f"{n} processes"
    return f"{processes} on {accelerator.device.type}, {precision}"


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
        "fills_blanks": trainer.model.stock.config.pretraining["fills_blanks"],
        "started_from": settings.model.from_pretrained,
        "initial_eval_loss": progress.initial_loss,
        **{renamed.get(name, name): value for name, value in score.items()},
        **rates(progress.total),
        "training_seconds": progress.total["seconds"],
    }


def run_steps(
    stream: StepStream,
    trainer: Trainer,
    evaluator: Evaluator,
    run_logger: RunLogger | None,
    progress: Progress,
    stop: StopRequest,
) -> Metrics | None:
    """Take the stream's steps, and return the last one's score. Only rank 0 has a run_logger."""
    score, settings = None, trainer.settings
    if progress.step == 0:
        score = evaluator.score()
        progress.initial_loss = score["loss"]
        if run_logger:
            run_logger.log({"step": 0, **_eval_metrics(score)})

    training = TrainingMetrics(trainer, progress, stream.rows.packed.row_length)
    with closing(
        stream.loader(settings.workers, trainer.accelerator.device, settings.timeout_seconds)
    ) as batches:
        for batch in batches:
            training.add(trainer.step(batch, asks_to_stop=stop.pending))
            step = progress.step = batch.step
            last = step == settings.steps
            stopping = trainer.any_rank_asked_to_stop() or step == stream.steps[-1]
            if run_logger:
                run_logger.bar.advance(step)
            logs = last or step % settings.log_every == 0
            saves = step % settings.save_every == 0
            # A regular checkpoint is scored, so that the best can be kept.
            scores = last or saves or step % settings.eval_every == 0
            if not (logs or scores or stopping or training.overdue):
                continue

            training.read()
            recent = training.since_last_logged(learning_rate(step, settings)) if logs else {}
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


def _eval_metrics(score: Metrics) -> Metrics:
    return {f"eval/{name}": value for name, value in score.items() if name != "targets"}
