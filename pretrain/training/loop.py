"""The training loop."""

from contextlib import closing

from pretrain.data.dataset import StepStream
from pretrain.evaluation.validation import Evaluator, Score
from pretrain.metrics import Metrics, Progress, Tally
from pretrain.runtime.signals import StopRequest
from pretrain.settings.train import LoopSettings
from pretrain.training.logger import RunLogger
from pretrain.training.metrics import Meter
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
) -> Score | None:
    """Take the stream's steps, and return the last one's score. Only rank 0 has a run_logger."""
    score = None
    if progress.step == 0:
        score = evaluator.score(trainer)
        progress.initial_loss = score["loss"]
        if run_logger:
            run_logger.log({"step": 0, **_eval_metrics(score)})

    meter = Meter(trainer, stream.rows.packed.row_length)
    with closing(stream.loader(settings.workers, trainer.accelerator.device)) as shares:
        for share in shares:
            step, last = share.step, share.step == settings.steps
            meter.note(trainer.step(share, asks_to_stop=stop.pending))
            stopping = trainer.any_rank_asked_to_stop() or step == stream.steps[-1]
            if run_logger:
                run_logger.bar.advance(step)
            logs = last or step % settings.log_every == 0
            saves = step % settings.save_every == 0
            # A regular checkpoint is scored, so that the best can be kept.
            scores = last or saves or step % settings.eval_every == 0
            if not (logs or scores or stopping or meter.overdue):
                continue

            gradient_norm = meter.update(progress)
            metrics: Metrics = {}
            if logs:
                metrics |= _train_metrics(progress, gradient_norm, learning_rate(step, settings))
                metrics["train/utilisation"] = meter.utilisation(progress.unlogged)
                progress.unlogged = Tally()
            score = evaluator.score(trainer) if scores else None
            metrics |= _eval_metrics(score or {})
            if run_logger and metrics:
                run_logger.log({"step": step, **metrics})
            if run_logger and (saves or stopping):
                run_logger.save(trainer, progress, score)
            if stopping:
                break
            meter.restart()
    return score


def _train_metrics(progress: Progress, gradient_norm: float, rate: float) -> Metrics:
    recent = progress.unlogged
    values = {
        "loss": recent.mean_loss,
        "accuracy": recent.accuracy,
        **recent.of_heads,
        "lr": rate,
        "grad_norm": gradient_norm,
        "mask_rate": recent.mask_rate,
        "tokens": int(progress.total.tokens),
        "tokens_per_second": recent.tokens_per_second,
    }
    return {f"train/{name}": value for name, value in values.items()}


def _eval_metrics(score: Score) -> Metrics:
    return {f"eval/{name}": value for name, value in score.items() if name != "targets"}
