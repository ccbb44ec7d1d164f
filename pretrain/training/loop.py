"""The training loop."""

from pretrain.data.stream import StepStream
from pretrain.settings import LoopSettings
from pretrain.training.evaluation import Evaluator, Score
from pretrain.training.learner import Learner
from pretrain.training.meter import Meter
from pretrain.training.metrics_file import Metrics
from pretrain.training.optimiser import learning_rate
from pretrain.training.recorder import Recorder
from pretrain.training.tally import Progress, Tally


def run_steps(
    stream: StepStream,
    learner: Learner,
    evaluator: Evaluator,
    recorder: Recorder | None,
    progress: Progress,
    settings: LoopSettings,
) -> Score | None:
    """Take the stream's steps, and return the last score. Only rank 0 has a recorder."""
    score = None
    if progress.step == 0:
        score = evaluator.score(learner)
        if recorder:
            recorder.log({"step": 0, **_eval_metrics(score)})

    meter = Meter(learner, stream.rows.packed.row_length)
    for share in stream.loader(settings.workers, learner.accelerator.device):
        step, last = share.step, share.step == settings.steps
        meter.note(learner.step(share))
        if recorder:
            recorder.bar.advance(step)
        logs = last or step % settings.log_every == 0
        scores = last or step % settings.eval_every == 0
        saves = step == stream.steps[-1] or step % settings.save_every == 0
        if not (logs or scores or saves or meter.overdue):
            continue

        gradient_norm = meter.update(progress)
        metrics: Metrics = {}
        if logs:
            metrics |= _train_metrics(progress, gradient_norm, learning_rate(step, settings))
            metrics["train/utilisation"] = meter.utilisation(progress.unlogged)
            progress.unlogged = Tally()
        if scores:
            score = evaluator.score(learner)
            metrics |= _eval_metrics(score)
        if recorder and metrics:
            recorder.log({"step": step, **metrics})
        if recorder and saves:
            recorder.save(learner, progress)
        meter.restart()
    return score


def _train_metrics(progress: Progress, gradient_norm: float, rate: float) -> Metrics:
    return {
        "train/loss": progress.unlogged.mean_loss,
        "train/accuracy": progress.unlogged.accuracy,
        "train/lr": rate,
        "train/grad_norm": gradient_norm,
        "train/mask_rate": progress.unlogged.mask_rate,
        "train/tokens": int(progress.total.tokens),
        "train/tokens_per_second": progress.unlogged.tokens_per_second,
    }


def _eval_metrics(score: Score) -> Metrics:
    return {
        "eval/loss": score.loss,
        "eval/accuracy": score.accuracy,
        "eval/unigram_loss": score.unigram_loss,
    }
