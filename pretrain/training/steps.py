"""The one training loop. It takes the steps of pretraining and of fine-tuning alike."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple, Protocol

from pretrain.config.durations import seconds_in
from pretrain.data.dataset import RankBatch
from pretrain.errors import Diverged
from pretrain.metrics import Metrics, Totals
from pretrain.runtime.clock import RunningClock
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.signals import StopRequest
from pretrain.training.checkpoints import Progress
from pretrain.training.logger import StepLogger
from pretrain.training.pacing import Pacer
from pretrain.training.trainer import PendingStep, StepResult, Trainer

_MOST_UNREAD_STEPS = 20  # so that a run that has diverged soon ends
WARM_UP_STEPS = 3  # in which kernels are compiled and captured

logger = logging.getLogger(__name__)


class Workload(Protocol):
    """What differs between pretraining and fine-tuning."""

    trainer: Trainer
    scores_checkpoints: bool  # so that the best one can be kept

    def batches(self, progress: Progress) -> Generator[RankBatch]:
        """Yield this rank's batches, from the step after `progress.step`."""

    def train_metrics(self, recent: Totals) -> Metrics:
        """Return the metrics of the steps since the last logged line."""

    def score(self) -> Metrics:
        """Score the held-out data. Every rank must call this."""


def run_steps(
    work: Workload, log: StepLogger | None, progress: Progress, stop: StopRequest
) -> Metrics | None:
    """Take the steps that are left, and return the last one's score. Only rank 0 has a log."""
    trainer, settings, schedule = work.trainer, work.trainer.settings, work.trainer.schedule
    if progress.step >= min(schedule.last_step, settings.stop_after or math.inf):
        return None
    pacer = None
    if settings.max_time and not settings.schedule_from:
        pacer = Pacer(schedule, seconds_in(settings.max_time), trainer.accelerator)
    # Steps are read back a few at a time, since each read stalls a GPU.
    score, pending = None, list[PendingStep]()
    with closing(work.batches(progress)) as batches, RunningClock() as clock:
        started = clock.seconds()
        for batch in batches:
            pending.append(trainer.step(batch, asks_to_stop=stop.pending))
            step = progress.step = batch.step
            ends = step in schedule.ends
            stopping = trainer.any_rank_asked_to_stop()
            stopping |= step in (schedule.last_step, settings.stop_after)
            if log:
                log.bar.steps = schedule.known_end
                log.bar.advance(step)

            logs = ends or step % settings.log_every == 0
            saves = ends or step % settings.save_every == 0
            scores = ends or step % settings.eval_every == 0 or (saves and work.scores_checkpoints)
            reviews = pacer and pacer.is_due(step)
            is_overdue = len(pending) >= _MOST_UNREAD_STEPS
            if not (logs or saves or scores or stopping or reviews or is_overdue):
                continue
            results = trainer.read(pending)
            gradient_norm = _add_results(trainer, results, clock.seconds() - started, progress)
            metrics = _train_metrics(work, progress, gradient_norm) if logs else {}
            if pacer and reviews:
                pacer.review(progress)
            score = work.score() if scores else None
            metrics |= eval_metrics(score or {})
            if log and metrics:
                log.log({"step": step, **metrics})
            if log and (saves or stopping):
                log.save(trainer, progress, score)
            if stopping:
                break
            pending, started = [], clock.seconds()  # scoring and saving are not training time
    return score


def _add_results(
    trainer: Trainer, results: list[StepResult], seconds: float, progress: Progress
) -> float:
    """Add the latest steps to the progress, and return the last one's gradient norm."""
    timing = {"seconds": seconds / len(results)}
    for step, (totals, loss, norm) in enumerate(results, progress.step - len(results) + 1):
        # fp16's loss scaler overflows on purpose now and then, and skips that step.
        if not math.isfinite(loss + (0 if trainer.accelerator.scaler else norm)):
            raise Diverged(
                f"The loss or its gradient is not finite at step {step}. Lower the learning rate. "
                "Earlier checkpoints are untouched."
            )
        progress.total += totals + timing
        progress.unlogged += totals + timing
    return results[-1].gradient_norm


def _train_metrics(work: Workload, progress: Progress, gradient_norm: float) -> Metrics:
    recent, progress.unlogged = progress.unlogged, Totals()
    metrics = work.train_metrics(recent) | {
        "lr": work.trainer.schedule.rate(progress.step, work.trainer.settings),
        "grad_norm": gradient_norm,
        "tokens": int(progress.total["tokens"]),
        "tokens_per_second": recent["tokens"] / recent["seconds"],
    }
    return {f"train/{name}": value for name, value in metrics.items()}


def eval_metrics(score: Metrics) -> Metrics:
    return {f"eval/{name}": value for name, value in score.items() if name != "targets"}


def end_unfinished(trainer: Trainer, progress: Progress, stop: StopRequest) -> dict[str, Any]:
    """Say where a job has stopped. Return its summary, or raise `Stopped` after a signal."""
    as_asked = progress.step >= (trainer.settings.stop_after or math.inf)
    logger.info(
        "Stopped at step %d of %s, and saved. To go on, run the command %s.",
        progress.step,
        trainer.schedule.known_end or "a timed run",
        "without train.stop_after" if as_asked else "again",
    )
    # A launcher ends all ranks when one exits, so none may exit before rank 0 has saved.
    trainer.accelerator.wait_for_everyone()
    if stop.pending or not as_asked:
        raise stop.as_exception()
    return {"steps": progress.step}


class StepPace(NamedTuple):
    warm_up: float  # the seconds of the first steps together
    seconds: float  # of a later step
    tokens: float  # in a step


def sample_steps(work: Workload, most_seconds: float) -> StepPace:
    """Time some real steps. This trains the model. Every rank must call this."""
    trainer = work.trainer

    def take(batches: Iterator[RankBatch], count: int) -> tuple[float, float]:
        started = time.perf_counter()
        results = trainer.read([trainer.step(next(batches)) for _ in range(count)])
        seconds = from_main_process(trainer.accelerator, lambda: time.perf_counter() - started)
        return seconds, sum(result.totals["tokens"] for result in results)

    with closing(work.batches(Progress())) as batches:
        warm_up, _ = take(batches, WARM_UP_STEPS)
        steps, seconds, tokens = 0, 0.0, 0.0
        while seconds < most_seconds and steps < trainer.schedule.last_step:
            count = min(steps // 2 + 1, trainer.settings.log_every, _MOST_UNREAD_STEPS)
            spent, read = take(batches, count)
            steps, seconds, tokens = steps + count, seconds + spent, tokens + read
    return StepPace(warm_up, seconds / steps, tokens / steps)
