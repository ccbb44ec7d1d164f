"""The training loop."""

from contextlib import closing

from pretrain.data.dataset import StepStream
from pretrain.evaluation.validation import Evaluator
from pretrain.metrics import Metrics
from pretrain.runtime.signals import StopRequest
from pretrain.settings.train import LoopSettings
from pretrain.training.logger import RunLogger
from pretrain.training.metrics import Progress, TrainingMetrics
from pretrain.training.optimiser import learning_rate
from pretrain.training.trainer import Trainer


def run_steps(
    stream: StepStream,
    trainer: Trainer,
    evaluator: Evaluator,
    run_logger: RunLogger | None,
    progress: Progress,
    stop: StopRequest,
    settings: LoopSettings,
) -> Metrics | None:
    """Take the stream's steps, and return the last one's score. Only rank 0 has a run_logger."""
    score = None
    if progress.step == 0:
        score = evaluator.score()
        progress.initial_loss = score["loss"]
        if run_logger:
            run_logger.log({"step": 0, **_eval_metrics(score)})

    training = TrainingMetrics(trainer, progress, stream.rows.packed.row_length)
    with closing(stream.loader(settings.workers, trainer.accelerator.device)) as batches:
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
